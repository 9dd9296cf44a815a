-- What every script shares. Redis has no modules, so `src/script.rs` puts this file in front of each.
--
-- A script is given the six keys of one stream, and the stream's id as its first argument. It checks
-- all that could fail before its first write, since Redis rolls nothing back. `docs/formats.md`
-- describes what the keys hold.

local stream = {
    meta = KEYS[1],
    events = KEYS[2],
    ids = KEYS[3],
    index = KEYS[4],
    state = KEYS[5],
    state_index = KEYS[6],

    -- One script reads no more than about this much, which takes a few milliseconds.
    STEP_READS = 4096,
    STEP_BYTES = 4 * 1024 * 1024,
    -- The same for a script that changes what it reads.
    STEP_CHANGES = 1024,

    -- A partition and a sequence, which together name an event.
    PLACE = ">I2I8",
    -- An event's size, id, time, hash of its type, format, payload bytes as it was appended, key,
    -- correlation and causation. Its type, producer, schema, headers and payload follow. The time
    -- comes as a high and a low half, since one Lua number could not hold it.
    EVENT = ">I4I2c0I4I4c2c1I4I2c0I2c0I2c0",
    -- What ends each of an event's members of the index: its time, its place and its type's hash.
    ENTRY = ">I4I4I2I8c2",
    ERASED = "\2",
}

local TYPES = { "hash", "hash", "hash", "zset", "hash", "zset" }

-- A partition's last sequence, and the rest of a `Partition`.
local HEAD = ">I8c8I8I4I4"

-- A block's member of the index: a letter, the place of its last event, and the rest of a `Block`.
local BLOCK = ">c1I2I8I8c8I8"

local ENTRY_BYTES = 20

-- Values in one command. `unpack` fails at about 8,000.
local CHUNK = 1024

---Ends the script with an error that `src/error.rs` knows by its code.
---@param code "GONE"|"DIVERGED"|"NOPERM"
---@param detail string
function stream.fail(code, detail)
    error(redis.error_reply(code .. " " .. detail .. ";"))
end

---Whether a stream has these keys. They are made and deleted together, and none is ever empty.
---@return boolean
function stream.exists()
    local missing = 0
    local absent = ""
    for number, expected in ipairs(TYPES) do
        local found = redis.call("TYPE", KEYS[number]).ok
        if found == "none" then
            missing, absent = missing + 1, KEYS[number]
        elseif found ~= expected then
            stream.fail("DIVERGED", "the key " .. KEYS[number] .. " holds a " .. found)
        end
    end
    if missing > 0 and missing < #TYPES then
        stream.fail("DIVERGED", "the key " .. absent .. " is missing")
    end
    return missing == 0
end

---Fails unless the keys belong to the stream that the caller means. Ids are compared as text, as
---tags are, since a Lua number holds only 53 bits.
function stream.open()
    if not stream.exists() or redis.call("HGET", stream.meta, "id") ~= ARGV[1] then
        stream.fail("GONE", "the stream has been deleted")
    end
end

---Fails unless the user may run every command that a script runs once it has begun to write.
function stream.check_rights()
    for _, command in ipairs({ "HGET", "HSET", "HDEL", "ZADD", "ZREM", "ZSCORE", "ZRANGE" }) do
        local values = ({ HGET = 1, ZSCORE = 1 })[command] or 2
        if not redis.acl_check_cmd(command, stream.meta, unpack({ "0", "0" }, 1, values)) then
            stream.fail("NOPERM", "this user may not run " .. command)
        end
    end
end

---@return integer microseconds
function stream.now()
    local time = redis.call("TIME")
    return time[1] * 1000000 + time[2]
end

---What `src/catalog.rs` makes a stream of.
---@return string[]
function stream.describe()
    return redis.call("HMGET", stream.meta, "id", "partitions", "max_payload", "tag", "catalog")
end

---@class Partition
---@field number integer
---@field floor integer The last sequence that has been trimmed.
---@field head integer The last sequence, or the floor if that is higher.
---@field recorded_at string When the last event was recorded, in eight bytes.
---@field offset integer Payload bytes before the next event.
---@field latest_high integer Half of the latest time that any of its events with a key has had.
---@field latest_low integer The other half.

---@type string?
local floors
---@type table<integer, Partition>
local partitions = {}

---Reads a partition, once.
---@param number integer
---@return Partition
function stream.partition(number)
    if partitions[number] then
        return partitions[number]
    end
    floors = floors or redis.call("HGET", stream.meta, "floors")
    local floor = struct.unpack(">I8", floors, number * 8 + 1)
    local stored = redis.call("HGET", stream.meta, "head:" .. number) or string.rep("\0", 32)
    local last, recorded_at, offset, latest_high, latest_low = struct.unpack(HEAD, stored)
    partitions[number] = {
        number = number,
        floor = floor,
        head = math.max(last, floor),
        recorded_at = recorded_at,
        offset = offset,
        latest_high = latest_high,
        latest_low = latest_low,
    }
    return partitions[number]
end

---@param it Partition
function stream.save(it)
    local head =
        struct.pack(HEAD, it.head, it.recorded_at, it.offset, it.latest_high, it.latest_low)
    redis.call("HSET", stream.meta, "head:" .. it.number, head)
end

---The place in the entry that ends `member`.
---@param member string
---@return integer partition
---@return integer sequence
function stream.place_in(member)
    local number, sequence = struct.unpack(stream.PLACE, member, #member - ENTRY_BYTES + 9)
    return number, sequence
end

---Calls `visit` with each member that an event has in the index.
---@param visit fun(member: string)
---@param entry string
---@param key string Empty if it has none, as the next two are.
---@param correlation string
---@param causation string
function stream.each_member(visit, entry, key, correlation, causation)
    visit("t" .. entry)
    if key ~= "" then
        visit("k" .. key .. "\0" .. entry)
    end
    if correlation ~= "" then
        visit("r" .. correlation .. "\0" .. entry)
    end
    if causation ~= "" then
        visit("c" .. causation .. "\0" .. entry)
    end
end

---Gathers values for as few calls of `command` as there can be.
---@param command string
---@param key string
---@param score string? What goes before each value, as for `ZADD`.
---@return fun(first: string, second?: string) add
---@return fun() flush
function stream.gather(command, key, score)
    local values, count = {}, 0
    local function flush()
        if count > 0 then
            redis.call(command, key, unpack(values, 1, count))
            count = 0
        end
    end
    local function add(first, second)
        if score then
            first, second = score, first
        end
        values[count + 1], values[count + 2] = first, second
        count = count + (second and 2 or 1)
        if count >= CHUNK then
            flush()
        end
    end
    return add, flush
end

---The values of any number of a hash's fields. That of a field which is missing is `false`.
---@param key string
---@param fields string[]
---@return (string|false)[]
function stream.get_all(key, fields)
    local values = {}
    for start = 1, #fields, CHUNK do
        local last = math.min(start + CHUNK - 1, #fields)
        for at, value in ipairs(redis.call("HMGET", key, unpack(fields, start, last))) do
            values[start + at - 1] = value
        end
    end
    return values
end

---The first members of a sorted set from the bound `from` up to the bound `to`.
---@param key string
---@param from string
---@param to string
---@param limit integer
---@return string[]
function stream.ascending(key, from, to, limit)
    return redis.call("ZRANGE", key, from, to, "BYLEX", "LIMIT", 0, limit)
end

---The same from the top down.
---@param key string
---@param from string
---@param to string
---@param limit integer
---@return string[]
function stream.descending(key, from, to, limit)
    return redis.call("ZRANGE", key, to, from, "BYLEX", "REV", "LIMIT", 0, limit)
end

---A few neighbouring events that were recorded together, and are stored as one value.
---@class Block
---@field partition integer
---@field first integer
---@field last integer
---@field recorded_at string
---@field offset integer Payload bytes before its first event.
---@field events string? Set once they have been read.

---@param block Block
---@return string member Its member of the index.
---@return string field Its field among the events.
function stream.names_of(block)
    local number, last = block.partition, block.last
    local member =
        struct.pack(BLOCK, "b", number, last, block.first, block.recorded_at, block.offset)
    return member, struct.pack(stream.PLACE, number, last)
end

---A partition's first blocks that have events from `sequence` on.
---@param number integer
---@param sequence integer
---@param limit integer
---@return Block[]
function stream.blocks(number, sequence, limit)
    local from = "[b" .. struct.pack(stream.PLACE, number, sequence)
    local to = "(b" .. struct.pack(">I2", number + 1)
    local blocks = {}
    for at, member in ipairs(stream.ascending(stream.index, from, to, limit)) do
        local _, _, last, first, recorded_at, offset = struct.unpack(BLOCK, member)
        blocks[at] = {
            partition = number,
            first = first,
            last = last,
            recorded_at = recorded_at,
            offset = offset,
        }
    end
    return blocks
end

---@type Block?
local recent

---@param block Block?
---@param number integer
---@param sequence integer
---@return boolean
local function has(block, number, sequence)
    return block ~= nil
        and block.partition == number
        and block.first <= sequence
        and sequence <= block.last
end

---The block that has an event, if any does. Neighbours share one read of it.
---@param number integer
---@param sequence integer
---@return Block?
function stream.block(number, sequence)
    if not has(recent, number, sequence) then
        recent = stream.blocks(number, sequence, 1)[1]
    end
    return has(recent, number, sequence) and recent or nil
end

local bytes_read = 0

---Whether this script has read `most` bytes of events, or as many as any script may.
---@param most integer?
---@return boolean
function stream.has_read(most)
    return bytes_read >= math.min(most or stream.STEP_BYTES, stream.STEP_BYTES)
end

---A block's events, one after another. Each begins with its size.
---@param block Block
---@return string
function stream.read(block)
    if not block.events then
        local place = struct.pack(stream.PLACE, block.partition, block.last)
        block.events = redis.call("HGET", stream.events, place)
        if not block.events then
            local position = string.format("%d:%d", block.partition, block.last)
            stream.fail("DIVERGED", "the event at " .. position .. " is missing")
        end
        bytes_read = bytes_read + #block.events
    end
    return block.events
end

---Where an event begins among those of its block, and its offset. It may be the one after the last.
---@param block Block
---@param sequence integer
---@return integer start
---@return integer offset
function stream.seek(block, sequence)
    local events, start, offset = stream.read(block), 1, block.offset
    for _ = block.first, sequence - 1 do
        local size, _, _, payload_bytes = struct.unpack(">I4I2c0c11I4", events, start)
        start, offset = start + size, offset + payload_bytes
    end
    return start, offset
end

---Some events of a block, as `src/row.rs` reads them: the first's place, their time, and their bytes.
---@param block Block
---@param from integer
---@param to integer
---@return string[]
function stream.slice(block, from, to)
    local events = stream.read(block)
    if from > block.first or to < block.last then
        local stop = to < block.last and stream.seek(block, to + 1) - 1 or #events
        events = string.sub(events, (stream.seek(block, from)), stop)
    end
    return { struct.pack(">I2I8c8", block.partition, from, block.recorded_at), events }
end

---The field that holds a ledger's tag or a dead letter's key, so that they can be read alone.
---@param name string
---@return string
function stream.note_of(name)
    return "n" .. name
end

---Removes a ledger, a page, a dead letter or a tombstone, if it is there.
---@param name string
function stream.remove_state(name)
    local note = stream.note_of(name)
    local key = string.sub(name, 1, 1) == "d" and redis.call("HGET", stream.state, note)
    if key then
        redis.call("ZREM", stream.state_index, "k" .. key .. "\0" .. name)
    end
    redis.call("HDEL", stream.state, name, note)
    redis.call("ZREM", stream.state_index, name)
end

return stream
