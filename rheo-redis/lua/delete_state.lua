-- Removes a step's worth of ledgers, pages, dead letters or tombstones. The answer is 1 if more may be left.
-- ARGV: id, and two bounds on their names.

local stream = require("stream")
stream.open()
stream.check_rights()

local names = stream.ascending(stream.state_index, ARGV[2], ARGV[3], stream.STEP_CHANGES)
for _, name in ipairs(names) do
    stream.remove_state(name)
end
return { #names == stream.STEP_CHANGES and 1 or 0 }
