-- Describes the event at each place, or gives a nil if there is none. It stops short after a step's worth.
-- ARGV: id, and then the places.

local stream = require("stream")
stream.open()

local marks = {}
for at = 2, #ARGV do
    if stream.has_read() then
        break
    end
    local number, sequence = struct.unpack(stream.PLACE, ARGV[at])
    local block = stream.block(number, sequence)
    marks[at - 1] = false
    if block then
        local start, offset = stream.seek(block, sequence)
        local _, id, high, low, _, format, payload_bytes =
            struct.unpack(stream.EVENT, stream.read(block), start)
        local time = struct.pack(">I4I4", high, low)
        marks[at - 1] =
            { id, time, block.recorded_at, offset, format == stream.ERASED and 0 or payload_bytes }
    end
end
return marks
