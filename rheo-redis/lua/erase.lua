-- Erases a step's worth of a key's events or dead letters. The answer is how many changed, and the
-- last member that was looked at, which is empty if there was none.
-- ARGV: id, "index" for events or "state" for dead letters, and two bounds on the key's members there.

local stream = require("stream")
stream.open()
stream.check_rights()

---`bytes`, in which the event at `start` has lost its headers and its payload.
---@param bytes string
---@param start integer
---@return string
local function blank(bytes, start)
    local size, _, _, format = struct.unpack(">I4I2c0c10", bytes, start)
    local after_lineage = select(-1, struct.unpack(stream.EVENT, bytes, start))
    local _, _, _, headers = struct.unpack(">I2c0I2c0I2c0", bytes, after_lineage)
    return table.concat({
        string.sub(bytes, 1, start - 1),
        struct.pack(">I4", headers + 4 - start),
        string.sub(bytes, start + 4, format - 1),
        stream.ERASED,
        string.sub(bytes, format + 1, headers - 1),
        struct.pack(">I4", 0),
        string.sub(bytes, start + size),
    })
end

-- New values by their fields. They are stored last, since a read can fail.
---@type table<string, string>
local erased = {}
local changed, letter_bytes = 0, 0

---@param member string
local function erase_event(member)
    local number, sequence = stream.place_in(member)
    local block = stream.block(number, sequence)
    if block then
        local _, field = stream.names_of(block)
        local before = erased[field] or stream.read(block)
        block.events = before
        block.events = blank(before, (stream.seek(block, sequence)))
        if block.events ~= before then
            erased[field], changed = block.events, changed + 1
        end
    end
end

---@param member string
local function erase_letter(member)
    local name = string.sub(member, string.find(member, "\0", 1, true) + 1)
    local before = redis.call("HGET", stream.state, name)
    -- Its attempts, when it died and when it was recorded; then its reason, and then its event.
    local numbers, _, start = struct.unpack(">c20I2c0", before)
    local after = numbers .. struct.pack(">I2", 0) .. blank(string.sub(before, start), 1)
    if after ~= before then
        erased[name], changed = after, changed + 1
    end
    letter_bytes = letter_bytes + #before
end

local set, hash, erase = stream.index, stream.events, erase_event
if ARGV[2] == "state" then
    set, hash, erase = stream.state_index, stream.state, erase_letter
end

local reached = ""
-- Each change copies a whole block.
for _, member in ipairs(stream.ascending(set, ARGV[3], ARGV[4], stream.STEP_CHANGES / 4)) do
    if stream.has_read() or letter_bytes >= stream.STEP_BYTES then
        break
    end
    erase(member)
    reached = member
end
for field, value in pairs(erased) do
    redis.call("HSET", hash, field, value)
end
return { changed, reached }
