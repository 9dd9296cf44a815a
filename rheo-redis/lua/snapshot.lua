-- Reads the clock, the catalogue, the heads and a step's worth of ledgers.
-- ARGV: id, two bounds on the ledgers' names, and the tags whose bytes may be left out.

local stream = require("stream")
stream.open()

local known = {}
for at = 4, #ARGV do
    known[ARGV[at]] = true
end

local partitions, tag = unpack(redis.call("HMGET", stream.meta, "partitions", "tag"))
local catalog = known[tag] and "" or redis.call("HGET", stream.meta, "catalog")

local heads = {}
for number = 0, partitions - 1 do
    heads[number + 1] = stream.partition(number).head
end

local names = stream.ascending(stream.state_index, ARGV[2], ARGV[3], stream.STEP_READS)
local ledgers, bytes = {}, 0
for _, name in ipairs(names) do
    if bytes >= stream.STEP_BYTES then
        break
    end
    local its_tag = redis.call("HGET", stream.state, stream.note_of(name))
    local ledger = known[its_tag] and "" or redis.call("HGET", stream.state, name)
    ledgers[#ledgers + 1] = { name, its_tag, ledger }
    bytes = bytes + #ledger
end
local has_more = #ledgers < #names or #names == stream.STEP_READS

return { stream.now(), tag, catalog, heads, ledgers, has_more and 1 or 0 }
