-- Reads the first members of one of the sorted sets within two bounds.
-- ARGV: id, "index" or "state", the lower and the upper bound, the most members, and "down" or "up".

local stream = require("stream")
stream.open()

local key = ARGV[2] == "index" and stream.index or stream.state_index
local read = ARGV[6] == "down" and stream.descending or stream.ascending
return read(key, ARGV[3], ARGV[4], math.min(tonumber(ARGV[5]) or 0, stream.STEP_READS))
