-- Deletes a step's worth of a partition's oldest events. The answer is how many, which is 0 only if
-- none is left to delete.
-- ARGV: id, the partition, the last sequence to delete, and the most events.

local stream = require("stream")
stream.open()
stream.check_rights()

local number = tonumber(ARGV[2]) --[[@as integer]]
local through = math.min(tonumber(ARGV[3]) or 0, stream.partition(number).floor)
local most = math.min(tonumber(ARGV[4]) or 0, stream.STEP_CHANGES)

-- All is read first, since a read can fail.
---@type { block: Block, last: integer }[]
local chosen = {}
local deleted = 0
for _, block in ipairs(stream.blocks(number, 0, most)) do
    local last = math.min(block.last, through, block.first + most - deleted - 1)
    if last < block.first or stream.has_read() then
        break
    end
    stream.read(block)
    chosen[#chosen + 1], deleted = { block = block, last = last }, deleted + last - block.first + 1
end

local remove_id, flush_ids = stream.gather("HDEL", stream.ids)
local remove_member, flush_index = stream.gather("ZREM", stream.index)

---Forgets an id or a key, unless a later event has it.
---@param field string
---@param entry string
local function forget(field, entry)
    if redis.call("HGET", stream.ids, field) == entry then
        remove_id(field)
    end
end

for _, it in ipairs(chosen) do
    local block, events, start = it.block, stream.read(it.block), 1
    local member, field = stream.names_of(block)
    for sequence = block.first, it.last do
        local size, id, high, low, kind, _, payload_bytes, key, correlation, causation =
            struct.unpack(stream.EVENT, events, start)
        local entry = struct.pack(stream.ENTRY, high, low, number, sequence, kind)
        forget(struct.pack(">I2", number) .. id, entry)
        forget(key, entry)
        stream.each_member(remove_member, entry, key, correlation, causation)
        start, block.first, block.offset = start + size, sequence + 1, block.offset + payload_bytes
    end
    remove_member(member)
    if it.last == block.last then
        redis.call("HDEL", stream.events, field)
    else
        redis.call("HSET", stream.events, field, string.sub(events, start))
        redis.call("ZADD", stream.index, 0, (stream.names_of(block)))
    end
end
flush_ids()
flush_index()
return { deleted }
