---@meta
-- The types of what Redis adds to Lua 5.1, for lua-language-server.

---@type string[]
KEYS = {}

---@type string[]
ARGV = {}

redis = {}

---@param command string
---@param ... string|number
---@return any
function redis.call(command, ...) end

---@param command string
---@param ... string
---@return boolean
function redis.acl_check_cmd(command, ...) end

---@param message string
---@return { err: string }
function redis.error_reply(message) end

struct = {}

---@param format string
---@param ... string|number|nil
---@return string
function struct.pack(format, ...) end

---Gives the values, and then where the next would begin.
---@param format string
---@param bytes string
---@param start integer?
---@return any ...
function struct.unpack(format, bytes, start) end
