-- What Redis knows of each worker, and the inboxes of workers and clients.
--
-- worker:<id>  hash: info, places (runs it can still take), sent (messages), trial (its one suspect)
-- inbox:<id>   a sharded channel. A batch sends each listener at most one message, `[number, [...]]`.
--              Nothing rests on its arrival: a worker that sees a gap asks for what it missed.
local cache, mail = {}, {}

function workers.get(id)
  local w = cache[id]
  if w == nil then
    local row = call('HMGET', P .. 'worker:' .. id, 'places', 'sent', 'trial')
    w = row[1] and { id = id, places = tonumber(row[1]), sent = tonumber(row[2]), trial = row[3] }
    cache[id] = w
  end
  return w
end

-- Forgets what this batch has read, after a worker's record was written or deleted.
function workers.reload(id)
  cache[id], mail[id] = nil, nil
end

function workers.listening(id)
  return call('PUBSUB', 'SHARDNUMSUB', P .. 'inbox:' .. id)[2] > 0
end

-- Adds a JSON item to the listener's message; without one, only makes sure that a message goes.
function workers.tell(id, item)
  local items = mail[id]
  if not items then
    items = {}
    mail[id] = items
  end
  items[#items + 1] = item
end

function workers.flush()
  for id, items in pairs(mail) do
    local w, number = cache[id], 0
    if w then
      number = w.sent + 1
      call('HSET', P .. 'worker:' .. id, 'places', digits[w.places], 'sent', digits[number], 'trial', w.trial)
    end
    call('SPUBLISH', P .. 'inbox:' .. id, '[' .. digits[number] .. ',[' .. table.concat(items, ',') .. ']]')
  end
  for id, w in pairs(cache) do
    if w and w.changed and not mail[id] then
      call('HSET', P .. 'worker:' .. id, 'places', w.places, 'trial', w.trial)
    end
  end
end
