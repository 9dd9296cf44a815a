-- Deletes the stream in one step. Redis frees its memory in another thread.
-- ARGV: id.

local stream = require("stream")

-- The other keys are not checked, so that a stream which has lost one can still be deleted.
if redis.call("HGET", stream.meta, "id") == ARGV[1] then
    redis.call("UNLINK", unpack(KEYS))
end
return {}
