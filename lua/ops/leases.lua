-- A worker joins, renews its lease and leaves; one that falls silent is reaped by any other.
--
-- leases  sorted set of worker ids by deadline, in real time

-- `info` holds the worker's name, concurrency, lease and `serves`, a list of [workflow, version].
local function serve(id, info, verb)
  for _, served in ipairs(info.serves) do
    local key, member = P .. 'serving:' .. served[1], served[2] .. '|' .. id
    if verb == 'add' then call('ZADD', key, served[2], member) else call('ZREM', key, member) end
  end
  ready.stir()
end

function ops.offer(definitions)
  for name, definition in pairs(definitions) do registry.offer(name, definition) end
end

-- Sent again, it changes what the worker serves. A worker that was reaped joins under a new id.
function ops.join(id, info, definitions)
  local key = P .. 'worker:' .. id
  if call('EXISTS', key) == 0 then
    call('HSET', key, 'places', info.concurrency, 'sent', '0', 'trial', '', 'unread', '0')
    workers.reload(id)
  end
  call('HSET', key, 'info', encode(info))
  call('ZADD', P .. 'leases', clock.real + info.lease, id)
  serve(id, info, 'add')
  ops.offer(definitions)
end

-- The worker takes no more runs.
function ops.retire(id)
  local text = call('HGET', P .. 'worker:' .. id, 'info')
  if not text then return end
  local info = decode(text)
  serve(id, info, 'remove')
  for _, served in ipairs(info.serves) do registry.review(served[1]) end
end

local function remove(id)
  ops.retire(id)
  call('DEL', P .. 'worker:' .. id)
  call('ZREM', P .. 'leases', id)
  workers.reload(id)
  fire.p(id)
end

-- Also has the other workers look at the timers, since this one may have been timing the next.
function ops.leave(id)
  remove(id)
  call('SPUBLISH', P .. 'clock', 0)
end

-- Those beside a poison run are suspects too, so only a crash during a run's own trial can fail it.
local function crashed(r, on_trial)
  r.crashes = (r.crashes or 0) + 1
  r.suspect = r.crashes >= math.min(2, config.max_crashes - 1) or nil
  if not on_trial or r.crashes < config.max_crashes then return ready.add(r) end
  lifecycle.finish(r, 'failed', encode({ type = 'LimitExceededError', message = 'workers died ' .. r.crashes
    .. ' times while executing run "' .. r.id .. '" (max_crashes). Fix what kills them, then retry the run.' }))
end

-- Takes the runs of a worker that is gone: those with work become ready, and the rest are parked.
function fire.p(id)
  while work.left > 0 do
    local run = call('SPOP', P .. 'owned:' .. id)
    if not run then return end
    local r = runs.get(run)
    if r and r.owner == id then
      local busy, on_trial = r.busy, r.trial
      owners.release(r)
      if busy then crashed(r, on_trial) end
    end
    work.left = work.left - 1
  end
  timers.job('p|' .. id)
end

-- If Redis's clock ran fast and was put back, a lease can end far in the future. The furthest goes first.
local function shorten_furthest_lease()
  local furthest = call('ZRANGE', P .. 'leases', '-1', '-1', 'WITHSCORES')
  local info = furthest[1] ~= config.worker and call('HGET', P .. 'worker:' .. furthest[1], 'info')
  if info then call('ZADD', P .. 'leases', 'LT', digits[clock.real + decode(info).lease], furthest[1]) end
end

-- Returns false if the worker has been reaped, and 'deaf' if it is not subscribed here, as when a
-- failover left its inbox on a replica. `may_reap` is false just after it lost touch itself.
function ops.renew(id, lease, may_reap, trouble)
  if not workers.get(id) then return false end
  call('ZADD', P .. 'leases', digits[clock.real + lease], id)
  shorten_furthest_lease()
  local key = P .. 'worker:' .. id
  if trouble then call('HSET', key, 'trouble', trouble) else call('HDEL', key, 'trouble') end
  -- An empty message lets the worker notice that it has missed one.
  workers.tell(id)
  -- If nobody renewed for a whole lease then Redis may have been away, and all get time to come back.
  local beats = call('HMGET', KEYS[1], 'beat', 'calm')
  local calm = beats[1] and clock.real - beats[1] > lease and clock.real + lease or tonumber(beats[2] or 0)
  calm = math.min(calm, clock.real + lease)
  call('HSET', KEYS[1], 'beat', digits[clock.real], 'calm', digits[calm])
  if may_reap and clock.real >= calm then
    for _, dead in ipairs(call('ZRANGE', P .. 'leases', 0, clock.real, 'BYSCORE', 'LIMIT', 0, 10)) do remove(dead) end
  end
  return workers.listening(id) or 'deaf'
end

-- The worker has read this many more bytes, or with false has a new connection, on which nothing waits.
function ops.acknowledge(id, count)
  local w = workers.get(id)
  if not w then return end
  w.unread, w.changed = count and math.max(w.unread - count, 0) or 0, true
end

-- Tells a worker that may have missed messages which runs it owns. Returns the next cursor.
function ops.owned(id, cursor)
  local page = call('SSCAN', P .. 'owned:' .. id, cursor, 'COUNT', 200)
  for _, run in ipairs(page[2]) do
    local r = runs.get(run)
    if r and r.owner == id and workers.get(id) then workers.tell(id, encode({ 'owned', r.id, r.token, r.seq })) end
  end
  ready.stir()
  return page[1]
end

function ops.snapshot(id, token)
  local r = runs.get(id)
  if not r or r.token ~= token then return false end
  owners.snapshot(r)
  return true
end

-- What a message left out: [the run's input], or with a name [that entry]. False if the claim has ended.
function ops.fetch(id, token, name)
  local r = runs.get(id)
  if not r or r.token ~= token then return false end
  if name then return nil, '[' .. (call('HGET', journal.key(r), name) or 'false') .. ']' end
  return { call('HGET', P .. 'data:' .. id, 'input') }
end

-- [worker, what it keeps failing at] for each live worker that is in trouble.
function ops.troubles()
  local found = {}
  for _, id in ipairs(call('ZRANGE', P .. 'leases', digits[clock.real], '+inf', 'BYSCORE', 'LIMIT', '0', '5000')) do
    local trouble = call('HGET', P .. 'worker:' .. id, 'trouble')
    if trouble then found[#found + 1] = { id, trouble } end
    if #found == 100 then break end
  end
  return found
end
