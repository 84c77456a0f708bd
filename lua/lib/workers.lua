-- What Redis knows of each worker, and the inboxes of workers and clients.
--
-- worker:<id>  hash: info, places (its free slots: how many more runs it can take), sent (messages),
--              trial (its one suspect), unread (bytes sent that it has yet to acknowledge),
--              trouble (what it keeps failing at), pool and vacant (see backlog.lua), threads and processes
--              (how many it has to spare), crowd (about how many of its steps wait), stalled (its loop is blocked),
--              withheld (slots that it keeps for other partitions), queued (see backlog_news.lua),
--              suspects (1 if this partition may send it one)
-- inbox:<id>   a sharded channel. A batch sends each listener at most one message, `[number, [...]]`.
--              Nothing rests on its arrival: a worker that sees a gap asks for what it missed.
-- sealed:<id>  the same, once the namespace has format 2. A listener of format 1 is not subscribed to it:
--              it would misread a value, and act on it, before its next batch could be refused.
local cache, mail = {}, {}

-- By default Redis drops a subscriber whose unsent messages pass 32 MB, or stay over 8 MB for a minute.
-- A worker may hear all partitions on one connection.
local MOST_UNREAD, LARGEST_ITEM = 4 * 1024 * 1024 / (config.partitions or 1), 256 * 1024
local ALWAYS_FITS = 1024 -- no larger than the message that would stand in for it

function workers.get(id)
  local worker = cache[id]
  if worker == nil then
    local row = call('HMGET', keys.worker .. id, 'places', 'sent', 'trial', 'unread',
      'pool', 'vacant', 'threads', 'processes', 'crowd', 'stalled', 'withheld', 'queued')
    worker = row[1]
      and {
        id = id,
        slots = tonumber(row[1]),
        sent = tonumber(row[2]),
        trial = row[3],
        unread = row[4] and tonumber(row[4]),
        pool = row[5],
        vacant = row[6],
        threads = tonumber(row[7] or 0),
        processes = tonumber(row[8] or 0),
        crowd = tonumber(row[9] or 0),
        stalled = row[10],
        withheld = row[11] and tonumber(row[11]),
        queued = row[12],
      }
    cache[id] = worker
  end
  return worker
end

-- How many more runs this partition may give it.
function workers.room(worker)
  return worker.slots - (worker.withheld or 0)
end

-- Writes a field that seldom changes, or with no value removes it.
function workers.set(worker, field, value)
  worker[field] = value
  if value then call('HSET', keys.worker .. worker.id, field, value) else call('HDEL', keys.worker .. worker.id, field) end
end

-- Forgets what this batch has read, after a worker's record was written or deleted.
function workers.reload(id)
  cache[id], mail[id] = nil, nil
end

function workers.listening(id)
  return call('PUBSUB', 'SHARDNUMSUB', keys.inbox .. id)[2] > 0
end

-- The same for a worker, asked once a batch.
function workers.hears(worker)
  if worker.listening == nil then worker.listening = workers.listening(worker.id) end
  return worker.listening
end

-- Whether a value of this size may go through the worker's inbox. A worker of the first release has no
-- `unread` and cannot fetch values, so it is sent everything.
function workers.has_room(worker, size)
  return size <= ALWAYS_FITS or not worker.unread or size <= LARGEST_ITEM and worker.unread + size <= MOST_UNREAD
end

-- Adds a JSON item to the listener's message; without one, only makes sure that a message goes.
function workers.tell(id, item)
  local items = mail[id]
  if not items then
    items = {}
    mail[id] = items
  end
  items[#items + 1] = item
  local worker = cache[id]
  if item and worker and worker.unread then worker.unread = worker.unread + #item end
end

local function save(worker)
  local key = keys.worker .. worker.id
  if worker.unread then
    call(
      'HSET',
      key,
      'places',
      digits[worker.slots],
      'sent',
      digits[worker.sent],
      'trial',
      worker.trial,
      'unread',
      digits[worker.unread]
    )
  else
    call('HSET', key, 'places', digits[worker.slots], 'sent', digits[worker.sent], 'trial', worker.trial)
  end
end

function workers.flush()
  for id, items in pairs(mail) do
    local worker, number = cache[id], 0
    if worker then
      number = worker.sent + 1
      worker.sent = number
      save(worker)
    end
    local message = '[' .. digits[number] .. ',[' .. table.concat(items, ',') .. ']]'
    call('SPUBLISH', stamped.upgraded and keys.sealed_inbox .. id or keys.inbox .. id, message)
  end
  for id, worker in pairs(cache) do
    if worker and worker.changed and not mail[id] then save(worker) end
  end
end
