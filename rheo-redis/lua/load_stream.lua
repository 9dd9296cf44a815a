-- Describes the stream that has these keys, whatever its id. The answer is empty if none has.

local stream = require("stream")

-- The other keys are not checked, so that a stream which has lost one can be listed and deleted.
local found = stream.describe()
return found[1] and found or {}
