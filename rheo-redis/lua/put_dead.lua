-- Stores dead letters, as `Store::put_dead` lays down. The answer is 0 if it refuses them, or else 1.
-- ARGV: id, and then for each its name, its source, its event's key and its value. The source is
-- "event", "listed", or the name of an earlier dead letter.

local stream = require("stream")
stream.open()
stream.check_rights()

-- A name begins with a letter and the group.
local PLACE_START = 10

---@param name string
---@return boolean
local function has(name)
    return redis.call("ZSCORE", stream.state_index, name) ~= false
end

for at = 2, #ARGV, 4 do
    local number, sequence = struct.unpack(stream.PLACE, ARGV[at], PLACE_START)
    local source = ARGV[at + 1]
    if sequence <= stream.partition(number).floor and source ~= "listed" and not has(source) then
        return { 0 }
    end
end

for at = 2, #ARGV, 4 do
    local name, key, letter = ARGV[at], ARGV[at + 2], ARGV[at + 3]
    local tombstone = "x" .. string.sub(name, 2)
    if not has(tombstone) and redis.call("ZADD", stream.state_index, 0, name) == 1 then
        redis.call("HSET", stream.state, name, letter)
        if key ~= "" then
            redis.call("HSET", stream.state, stream.note_of(name), key)
            redis.call("ZADD", stream.state_index, 0, "k" .. key .. "\0" .. name)
        end
    end
end
return { 1 }
