-- Replaces the catalogue. The answer is empty, or else the tag and bytes that were found.
-- ARGV: id, the expected tag, and the new tag, bytes and floors.

local stream = require("stream")
stream.open()

local tag = redis.call("HGET", stream.meta, "tag")
if tag ~= ARGV[2] then
    return { tag, redis.call("HGET", stream.meta, "catalog") }
end
redis.call("HSET", stream.meta, "tag", ARGV[3], "catalog", ARGV[4], "floors", ARGV[5])
return {}
