-- The script is this file, then lib/ and ops/, then main.lua. Defining all their functions would take
-- longer than most batches do, so a file runs only when something that it defines is first used:
-- rdurable/store/script.py finds its `function table.name` lines, and fills in `lazy` below.
--
-- KEYS  the namespace's meta key, and a key that never exists: with the two, a Cluster refuses the
--       script while the slot migrates, instead of letting it see half of the keys
-- ARGV  sender id ('' for a batch that only reads), batch number, the sender's settings, operations
local FORMAT = 2 -- the highest that this script reads
local HOOK = 'rdurable-hook-' -- how every minted secret begins
local P = KEYS[1]:sub(1, -#'meta' - 1)
local call, encode, decode = redis.call, cjson.encode, cjson.decode
local config = decode(ARGV[3])

-- Redis 7.2.0 to 7.2.4 would hand a command the number 1000000000 as `1e+9`, so there every number goes as
-- text. Elsewhere that would only slow each command. Every Valkey calls itself Redis 7.2.4.
if redis.REDIS_VERSION_NUM >= 0x070200 and redis.REDIS_VERSION_NUM <= 0x070204
  and (redis.VALKEY_VERSION_NUM or 0) < 0x080000 then
  call = function(...)
    local args = { ... }
    for i = 2, #args do
      if type(args[i]) == 'number' then args[i] = string.format('%.17g', args[i]) end
    end
    return redis.call(unpack(args))
  end
end

local lazy = {}

local function new()
  return setmetatable({}, lazy)
end

-- What a batch may hold, what a commit may hold, and how each kind of journal entry begins.
local ops, commands, begin = new(), new(), new()

-- Timer handlers, by the letter that starts the timer's name.
local fire = new()

-- One table for each file of lib/.
local clock, timers, runs, workers, owners = new(), new(), new(), new(), new()
local ready, journal, waits, signals, hooks = new(), new(), new(), new(), new()
local events, registry, children, limits, lifecycle, quick = new(), new(), new(), new(), new(), new()
local format, scan = new(), new()

-- Has a file write what it has held back, if it has run at all.
local function flush(module)
  local write = rawget(module, 'flush')
  return write and write()
end

-- Every open-ended loop draws on this allowance and leaves the rest to a timer that is due at once.
local work = { left = 100, bytes_left = 1024 * 1024 }

-- Draws on the allowance for a value that was read, written or sent. A mebibyte takes all of it.
local function spend_bytes(count)
  work.left, work.bytes_left = work.left - count / 10240, work.bytes_left - count
end

-- What an operation returns to have its sender send it again, in the next batch.
local AGAIN = {}

-- Fails the current operation with one of rdurable's error classes. Call it before the first write.
local function refuse(class, message)
  error({ class = class, message = message })
end

-- Numbers as text. Lua takes as long to format one as Redis takes to run a command.
local digits = setmetatable({ '1', '2', '3' }, { __index = function(known, number)
  known[number] = string.format('%d', number)
  return known[number]
end })

-- Joins two texts so that they can be told apart whatever they hold.
local function pair(first, second)
  return digits[#first] .. '|' .. first .. second
end

local function unpair(text)
  local length, rest = text:match('^(%d+)|(.*)$')
  return rest:sub(1, length), rest:sub(length + 1)
end
