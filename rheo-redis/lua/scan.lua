-- Reads some runs of events, in turn. The answer has slices of blocks, and the runs that are left.
-- ARGV: id, the runs, and the most bytes. A run is a partition, and its first and last sequence.

local stream = require("stream")
stream.open()

local RUN = ">I2I8I8"
-- Blocks that are looked up at once.
local BLOCKS = 64

local runs, most_bytes = ARGV[2], tonumber(ARGV[3])

local slices, reads, unread = {}, 0, 1
while unread <= #runs do
    local number, from, to
    number, from, to, unread = struct.unpack(RUN, runs, unread)
    ---@type Block[]
    local blocks = {}
    local taken = 0
    while from <= to do
        if reads >= stream.STEP_READS or #slices > 0 and stream.has_read(most_bytes) then
            return { slices, struct.pack(RUN, number, from, to) .. string.sub(runs, unread) }
        end
        if taken == #blocks then
            taken = 0
            blocks = from == to and { stream.block(number, from) }
                or stream.blocks(number, from, math.min(to - from + 1, BLOCKS))
            reads = reads + 1 + #blocks
        end
        taken = taken + 1
        local block = blocks[taken]
        if not block or block.first > to then
            break
        end
        slices[#slices + 1] =
            stream.slice(block, math.max(from, block.first), math.min(to, block.last))
        from = block.last + 1
    end
end
return { slices, "" }
