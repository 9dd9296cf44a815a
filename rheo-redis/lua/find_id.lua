-- The entries of the events that have an id: at most one in each partition.
-- ARGV: the stream's id, and the event's.

local stream = require("stream")
stream.open()

local entries = {}
for number = 0, redis.call("HGET", stream.meta, "partitions") - 1 do
    entries[#entries + 1] = redis.call("HGET", stream.ids, struct.pack(">I2", number) .. ARGV[2])
        or nil
end
return entries
