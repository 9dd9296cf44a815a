-- Leaves a tombstone in place of each dead letter.
-- ARGV: id, and then the dead letters' names.

local stream = require("stream")
stream.open()
stream.check_rights()

for at = 2, #ARGV do
    redis.call("ZADD", stream.state_index, 0, "x" .. string.sub(ARGV[at], 2))
    stream.remove_state(ARGV[at])
end
return {}
