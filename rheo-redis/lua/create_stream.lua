-- Creates the stream unless its name is taken, and describes the stream of that name.
-- ARGV: id, partitions, the limit on payloads, and the catalogue's tag, bytes and floors.

local stream = require("stream")

if not stream.exists() then
    stream.check_rights()
    redis.call("HSET", stream.meta, "id", ARGV[1], "partitions", ARGV[2], "max_payload", ARGV[3])
    redis.call("HSET", stream.meta, "tag", ARGV[4], "catalog", ARGV[5], "floors", ARGV[6])
    -- An empty entry keeps each key in being. So one that is missing has been lost, and while a
    -- Cluster moves the slot, no script runs on a node that has only some of them.
    for _, hash in ipairs({ stream.events, stream.ids, stream.state }) do
        redis.call("HSET", hash, "", "")
    end
    for _, set in ipairs({ stream.index, stream.state_index }) do
        redis.call("ZADD", set, 0, "")
    end
end
return stream.describe()
