-- Counts dead letters, by seeking from each group and partition that has some to the next. The answer
-- has the start of their names with each count. It stops short after a step's worth.
-- ARGV: id, and two bounds on the names.

local stream = require("stream")
stream.open()

-- A letter, the group and the partition.
local START_BYTES = 11

local counts, from = {}, ARGV[2]
for _ = 1, stream.STEP_CHANGES do
    local first = stream.ascending(stream.state_index, from, ARGV[3], 1)[1]
    if not first then
        break
    end
    -- A sequence follows, whose first byte is never so high.
    local start = string.sub(first, 1, START_BYTES)
    from = "(" .. start .. "\255"
    counts[#counts + 1] = { start, redis.call("ZLEXCOUNT", stream.state_index, "[" .. start, from) }
end
return { counts, #counts == stream.STEP_CHANGES and 1 or 0 }
