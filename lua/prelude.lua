-- The script is this file and keys.lua, then lib/ and ops/, then main.lua. Defining all their functions would
-- take longer than most batches do, so a file of lib/ or ops/ runs only when something that it defines is first
-- used: rdurable/store/linker.py finds the lines that start `function table.name(` or `table.name =`, and gives
-- each a place in the array `shared`. None may be nil. It also defines FILES, the line at which each file starts.
--
-- KEYS  the namespace's meta key, and a key that never exists: with the two, a Cluster refuses the
--       script while the slot migrates, instead of letting it see half of the keys
-- ARGV  sender id ('' for a batch that only reads), batch number, the sender's settings, operations
local FORMAT = 2 -- the highest that this script reads
local MINTED_PREFIX = 'rdurable-hook-' -- how every minted secret begins
local call = redis.call
local encode = cjson.encode
local decode = cjson.decode
local config = decode(ARGV[3])
-- What main.lua finds in the meta key: `upgraded` if the namespace has format 2, and `archive` if it has one.
local stamped = {}

-- Redis 7.2.0 to 7.2.4 would hand a command the number 1000000000 as `1e+9`, so there every number goes as
-- text. Elsewhere that would only slow each command. Every Valkey calls itself Redis 7.2.4.
if
  redis.REDIS_VERSION_NUM >= 0x070200
  and redis.REDIS_VERSION_NUM <= 0x070204
  and (redis.VALKEY_VERSION_NUM or 0) < 0x080000
then
  call = function(...)
    local args = { ... }
    for i = 2, #args do
      if type(args[i]) == 'number' then args[i] = string.format('%.17g', args[i]) end
    end
    return redis.call(unpack(args))
  end
end

-- Has every later command of this batch go through the function that `wrap` makes.
local function wrap_call(wrap)
  call = wrap(call)
end

local lazy = {}

-- The tables that ops/ fills.
local ops = setmetatable({}, lazy) -- what a batch may hold
local commands = setmetatable({}, lazy) -- what a commit may hold
local begin = setmetatable({}, lazy) -- how each kind of journal entry begins
local receive = setmetatable({}, lazy) -- what a message from another partition may be
local audit = setmetatable({}, lazy) -- the rules that stored data must keep

-- The tables that lib/ fills. Several files may share one.
local archive = setmetatable({}, lazy) -- what has yet to be copied to the archive
local blobs = setmetatable({}, lazy) -- references to blobs, while `blobs gc` looks for them
local attempts = setmetatable({}, lazy) -- when a step's attempts ran, and what they waited for
local backlog = setmetatable({}, lazy) -- runs that wait for a worker
local children = setmetatable({}, lazy) -- child runs
local clock = setmetatable({}, lazy) -- the time, and stamps
local encryption = setmetatable({}, lazy) -- a namespace that takes no values in clear
local envelopes = setmetatable({}, lazy) -- values that are encrypted or in the blob store
local errors = setmetatable({}, lazy) -- where an error was raised
local events = setmetatable({}, lazy) -- named events
local fairness = setmetatable({}, lazy) -- the order of a line, by priority and fair key
local fire = setmetatable({}, lazy) -- a handler for each kind of timer
local format = setmetatable({}, lazy) -- the version of the stored format
local journal = setmetatable({}, lazy) -- a generation's entries
local lifecycle = setmetatable({}, lazy) -- a run from creation to removal
local limits = setmetatable({}, lazy) -- concurrency and rate limits on steps
local minted = setmetatable({}, lazy) -- the secrets of webhooks and approval links
local outbox = setmetatable({}, lazy) -- messages to other partitions
local owners = setmetatable({}, lazy) -- a run's claim, and messages to its owner
local ready = setmetatable({}, lazy) -- runs that need a worker
local registry = setmetatable({}, lazy) -- workflow definitions and their triggers
local remote = setmetatable({}, lazy) -- what a run does in other partitions, and its shadows there
local requests = setmetatable({}, lazy) -- calls to a live run, and their answers
local runs = setmetatable({}, lazy) -- run records
local scan = setmetatable({}, lazy) -- paging through a large key
local schedules = setmetatable({}, lazy) -- runs that start by the calendar
local signals = setmetatable({}, lazy) -- sending, buffering and taking signals
local stacks = setmetatable({}, lazy) -- steps that need several limits at once
local step_commit = setmetatable({}, lazy) -- the fast path for one completed step
local streams = setmetatable({}, lazy) -- the chunks that a run emits
local ties = setmetatable({}, lazy) -- what two partitions must agree on
local timers = setmetatable({}, lazy) -- setting and firing timers
local waits = setmetatable({}, lazy) -- opening and ending waits
local workers = setmetatable({}, lazy) -- worker records and inboxes

-- The handler to give xpcall. It keeps lib/errors.lua from running until there is an error.
local function locate(problem)
  return errors.locate(problem)
end

-- `flush(runs)` calls `runs.flush`, which writes what was held back, unless the batch never used that file.
local function flush(place)
  local write = rawget(shared, place)
  return write and write()
end

-- Every open-ended loop draws on this allowance and leaves the rest to a timer that is due at once.
-- `position` is that of the operation under way.
local work = { left = 100, bytes_left = 1024 * 1024, position = 0 }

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
local digits = setmetatable({ '1', '2', '3' }, {
  __index = function(known, number)
    known[number] = string.format('%d', number)
    return known[number]
  end,
})

-- Joins two texts so that they can be told apart whatever they hold.
local function pair(first, second)
  return digits[#first] .. '|' .. first .. second
end

local function unpair(text)
  local length, rest = text:match('^(%d+)|(.*)$')
  return rest:sub(1, length), rest:sub(length + 1)
end
