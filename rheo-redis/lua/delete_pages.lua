-- Removes pages.
-- ARGV: id, and then the pages' names.

local stream = require("stream")
stream.open()
stream.check_rights()

for at = 2, #ARGV do
    stream.remove_state(ARGV[at])
end
return {}
