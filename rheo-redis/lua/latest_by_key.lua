-- Seeks from each key to the next. The answer has each one's latest event, and the last key looked at.
-- ARGV: id, the lowest key, the time before which events count, the most keys, and the most bytes.

local stream = require("stream")
stream.open()

local before, most_bytes = ARGV[3], tonumber(ARGV[5])
-- Each key takes four reads.
local most_keys = math.min(tonumber(ARGV[4]) or 0, stream.STEP_READS / 4)

local slices, from, reached = {}, "[k" .. ARGV[2], ""
for _ = 1, most_keys do
    local first = stream.ascending(stream.index, from, "(l", 1)[1]
    if not first or #slices > 0 and stream.has_read(most_bytes) then
        break
    end
    reached = string.sub(first, 2, string.find(first, "\0", 1, true) - 1)
    from = "[k" .. reached .. "\1"

    local of_key = "(k" .. reached .. "\0"
    local latest = stream.descending(stream.index, of_key, of_key .. before, 1)[1]
    if latest then
        local number, sequence = stream.place_in(latest)
        local block = stream.block(number, sequence)
        slices[#slices + 1] = block and stream.slice(block, sequence, sequence)
    end
end
return { slices, reached }
