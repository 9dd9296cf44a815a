-- Stores pages, or the names of indexed fields. A name that has a value keeps it.
-- ARGV: id, and then each name and its value.

local stream = require("stream")
stream.open()
stream.check_rights()

for at = 2, #ARGV, 2 do
    if redis.call("ZADD", stream.state_index, 0, ARGV[at]) == 1 then
        redis.call("HSET", stream.state, ARGV[at], ARGV[at + 1])
    end
end
return {}
