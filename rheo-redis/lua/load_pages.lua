-- Reads pages, with a nil for one that is missing. It stops short after a step's worth.
-- ARGV: id, and then the pages' names.

local stream = require("stream")
stream.open()

local pages, bytes = {}, 0
for at = 2, #ARGV do
    if bytes >= stream.STEP_BYTES then
        break
    end
    local page = redis.call("HGET", stream.state, ARGV[at])
    pages[at - 1], bytes = page, bytes + #(page or "")
end
return pages
