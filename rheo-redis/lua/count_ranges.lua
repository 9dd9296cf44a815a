-- Counts the members of some ranges of the index. Redis does that without reading them.
-- ARGV: id, and then the lower and the upper bound of each range.

local stream = require("stream")
stream.open()

local counts = {}
for at = 2, #ARGV, 2 do
    counts[#counts + 1] = redis.call("ZLEXCOUNT", stream.index, ARGV[at], ARGV[at + 1])
end
return counts
