-- Reads the first dead letters within two bounds, each as its name and its value.
-- ARGV: id, two bounds on their names, the most letters, and the most bytes.

local stream = require("stream")
stream.open()

local most_letters = math.min(tonumber(ARGV[4]) or 0, stream.STEP_READS)
local most_bytes = math.min(tonumber(ARGV[5]) or 0, stream.STEP_BYTES)

local letters, bytes = {}, 0
for _, name in ipairs(stream.ascending(stream.state_index, ARGV[2], ARGV[3], most_letters)) do
    if bytes > 0 and bytes >= most_bytes then
        break
    end
    local letter = redis.call("HGET", stream.state, name)
    letters[#letters + 1], bytes = { name, letter }, bytes + #letter
end
return letters
