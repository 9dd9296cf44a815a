-- Replaces or creates a ledger. The answer is empty, or else the tag and bytes that were found.
-- ARGV: id, the ledger's name, the expected tag, and the new tag and bytes. No ledger has an empty tag.

local stream = require("stream")
stream.open()

local name = ARGV[2]
local tag = redis.call("HGET", stream.state, stream.note_of(name)) or ""
if tag ~= ARGV[3] then
    return { tag, redis.call("HGET", stream.state, name) or "" }
end
if tag == "" then
    stream.check_rights()
    redis.call("ZADD", stream.state_index, 0, name)
end
redis.call("HSET", stream.state, stream.note_of(name), ARGV[4], name, ARGV[5])
return {}
