-- Numbers and stores a batch, by the rule of `Batch::plan`. The answer is what the log held before,
-- from which `src/append.rs` has that rule work out the same numbers and the callers' errors.
-- ARGV: id, the newest event that the caller knows of, the conditions, a label for each block, and
-- then the blocks. Events are counted from 1, through all the blocks.

local stream = require("stream")
stream.open()
stream.check_rights()

local known, conditions, labels = ARGV[2], ARGV[3], ARGV[4]

-- As `CLOCK_TOLERANCE` in core.
local CLOCK_TOLERANCE = 60000000

-- A replica or a backup has a prefix of the writes. So if that event is here, all before it are.
if known ~= "" then
    local number, sequence, recorded_at = struct.unpack(">I2I8c8", known)
    local block = stream.block(number, sequence)
    if
        sequence > stream.partition(number).floor
        and (block and block.recorded_at) ~= recorded_at
    then
        local position = string.format("%d:%d", number, sequence)
        stream.fail("DIVERGED", "it has lost the event that was stored at " .. position)
    end
end

---A block as the caller sent it.
---@class Sent
---@field events string
---@field partition Partition
---@field first integer The number of its first event.
---@field last integer
---@field pin integer In an import, the sequence that its first event must have. Otherwise 0.
---@field pinned_at string In an import, when its events were first recorded.

---@type Sent[], string[]
local blocks, id_fields = {}, {}
local heads, is_touched, count = {}, {}, 0
for at = 1, #ARGV - 4 do
    local number, pin, pinned_at = struct.unpack(">I2I8c8", labels, at * 18 - 17)
    local it, route = stream.partition(number), struct.pack(">I2", number)
    local events, first, start = ARGV[4 + at], count + 1, 1
    while start <= #events do
        local size, id = struct.unpack(">I4I2c0", events, start)
        count, start = count + 1, start + size
        id_fields[count] = route .. id
    end
    blocks[at] = {
        events = events,
        partition = it,
        first = first,
        last = count,
        pin = pin,
        pinned_at = pinned_at,
    }
    if not is_touched[it] then
        is_touched[it] = true
        heads[#heads + 1] = { it.number, it.head, it.recorded_at, it.offset }
    end
end

---The sequence in an entry, if there is one and it is retained.
---@param entry string|false|nil It may be the end of a member.
---@return integer?
local function retained(entry)
    if entry then
        local number, sequence = stream.place_in(entry)
        return sequence > stream.partition(number).floor and sequence or nil
    end
end

-- For each event, the entry and the retained sequence that already have its id.
local copies = stream.get_all(stream.ids, id_fields)
---@type table<integer, integer?>
local stored = {}
local duplicates = {}
for event = 1, count do
    if copies[event] then
        stored[event] = retained(copies[event])
        duplicates[#duplicates + 1] = stored[event] and { event, stored[event] }
    end
end

---The last retained sequence of a key, or 0. That event is the key's latest in the index, unless
---its time was out of order. Only such an event is noted among the ids, which saves most a write.
---@param key string
---@return integer
local function last_of(key)
    local start = "(k" .. key
    local latest = stream.descending(stream.index, start .. "\0", start .. "\1", 1)[1]
    return math.max(retained(latest) or 0, retained(redis.call("HGET", stream.ids, key)) or 0)
end

---Whether a conditional call is refused, and its key's state: the last sequence, and the event whose
---id another key has. Each is 0 for none.
---@param key string
---@param first integer
---@param last integer
---@param expected integer The key's last sequence. It is 0 for none, and -1 for one that cannot be.
---@return boolean
---@return integer[]
local function judge(key, first, last, expected)
    local sequence = last_of(key)
    local are_all_stored, has_the_last = true, false
    for event = first, last do
        local member = stored[event] and "k" .. key .. "\0" .. copies[event]
        if member and not redis.call("ZSCORE", stream.index, member) then
            return true, { sequence, event }
        end
        are_all_stored = are_all_stored and stored[event] ~= nil
        has_the_last = has_the_last or stored[event] == sequence
    end
    return not (are_all_stored or has_the_last or sequence == expected), { sequence, 0 }
end

local is_refused, keys, unread = {}, {}, 1
while unread <= #conditions do
    local key, first, last, expected
    key, first, last, expected, unread = struct.unpack(">I2c0I4I4i8", conditions, unread)
    local refuses, state = judge(key, first, last, expected)
    keys[#keys + 1] = state
    for event = first, last do
        is_refused[event] = refuses
    end
end

local now = stream.now()

---@param inserted integer
---@return table
local function answer(inserted)
    local newest = redis.call("HGET", stream.meta, "newest") or ""
    return { now, heads, duplicates, keys, inserted, newest }
end

-- An import is stored only if every event gets the sequence that it had.
local reached = {}
for _, sent in ipairs(blocks) do
    local it = sent.partition
    for event = sent.first, sent.pin > 0 and sent.last or 0 do
        if not stored[event] then
            reached[it] = (reached[it] or it.head) + 1
        end
        if (stored[event] or reached[it]) ~= sent.pin + event - sent.first then
            return answer(0)
        end
    end
end

---A small step back of the clock is smoothed over, but a time that is far ahead is not inherited.
---@param it Partition
---@return string
local function next_recorded_at(it)
    local ahead = struct.unpack(">i8", it.recorded_at) - now
    return ahead >= 0 and ahead <= CLOCK_TOLERANCE and it.recorded_at or struct.pack(">i8", now)
end

---A block's events, without those that are duplicates or refused.
---@param sent Sent
---@return string
local function kept(sent)
    local pieces, start = {}, 1
    for event = sent.first, sent.last do
        local size = struct.unpack(">I4", sent.events, start)
        if not stored[event] and not is_refused[event] then
            pieces[#pieces + 1] = string.sub(sent.events, start, start + size - 1)
        end
        start = start + size
    end
    return table.concat(pieces)
end

local add_block, flush_blocks = stream.gather("HSET", stream.events)
local add_id, flush_ids = stream.gather("HSET", stream.ids)
local add_member, flush_index = stream.gather("ZADD", stream.index, "0")

local pack, parse, each_member = struct.pack, struct.unpack, stream.each_member
local EVENT, ENTRY = stream.EVENT, stream.ENTRY
---@type table<Partition, true>
local has_grown = {}
local inserted, newest = 0, ""
for _, sent in ipairs(blocks) do
    local it = sent.partition
    local number, head, offset, start = it.number, it.head, it.offset, 1
    for event = sent.first, sent.last do
        local size, _, high, low, kind, _, payload_bytes, key, correlation, causation =
            parse(EVENT, sent.events, start)
        if not stored[event] and not is_refused[event] then
            head, offset = head + 1, offset + payload_bytes
            local entry = pack(ENTRY, high, low, number, head, kind)
            add_id(id_fields[event], entry)
            if key ~= "" then
                if high > it.latest_high or high == it.latest_high and low >= it.latest_low then
                    it.latest_high, it.latest_low = high, low
                else
                    add_id(key, entry)
                end
            end
            each_member(add_member, entry, key, correlation, causation)
        end
        start = start + size
    end
    if head > it.head then
        local recorded_at = sent.pin > 0 and sent.pinned_at or next_recorded_at(it)
        local member, field = stream.names_of({
            partition = number,
            first = it.head + 1,
            last = head,
            recorded_at = recorded_at,
            offset = it.offset,
        })
        add_member(member)
        add_block(field, head - it.head > sent.last - sent.first and sent.events or kept(sent))
        inserted, newest, has_grown[it] = inserted + head - it.head, field .. recorded_at, true
        it.head, it.recorded_at, it.offset = head, recorded_at, offset
    end
end
flush_blocks()
flush_ids()
flush_index()
for it in pairs(has_grown) do
    stream.save(it)
end
if inserted > 0 then
    redis.call("HSET", stream.meta, "newest", newest)
end
return answer(inserted)
