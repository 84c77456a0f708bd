-- The script is this file, then lib/ and ops/ (each file in a block of its own), then main.lua.
--
-- KEYS  the namespace's meta key, and a key that never exists: with the two, a Cluster refuses the
--       script while the slot migrates, instead of letting it see half of the keys
-- ARGV  sender id ('' for a batch that only reads), batch number, the sender's settings, operations
local FORMAT = 1
local P = KEYS[1]:sub(1, -#'meta' - 1)
local call, encode, decode = redis.call, cjson.encode, cjson.decode
local config = decode(ARGV[3])

-- What a batch may hold, what a commit may hold, and how each kind of journal entry begins.
local ops, commands, begin = {}, {}, {}

local clock, timers, runs, workers, owners, ready, journal, waits = {}, {}, {}, {}, {}, {}, {}, {}
local signals, hooks, events, registry, children, limits, lifecycle = {}, {}, {}, {}, {}, {}, {}

-- Timer handlers, by the letter that starts the timer's name.
local fire = {}

-- Every open-ended loop draws on this allowance and leaves the rest to a timer that is due at once.
local work = { left = 100 }

-- Fails the current operation with one of rdurable's error classes. Call it before the first write.
local function refuse(class, message)
  error({ class = class, message = message })
end

-- Joins two texts so that they can be told apart whatever they hold.
local function pair(first, second)
  return #first .. '|' .. first .. second
end

local function unpair(text)
  local length, rest = text:match('^(%d+)|(.*)$')
  return rest:sub(1, length), rest:sub(length + 1)
end
