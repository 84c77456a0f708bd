-- A worker joins, renews its lease and leaves; one that falls silent is reaped by any other.
--
-- leases  sorted set of worker ids by deadline, in real time

-- `info` holds the worker's concurrency, lease and `serves`, a list of [workflow, version].
local function serve(id, info, verb)
  for _, served in ipairs(info.serves) do
    local key, member = keys.serving .. served[1], served[2] .. '|' .. id
    if verb == 'add' then
      call('ZADD', key, served[2], member)
    else
      call('ZREM', key, member)
    end
  end
  local change_pool = verb == 'add' and backlog.join_pool or backlog.leave_pool
  change_pool(workers.get(id), info.serves)
end

function ops.offer(definitions)
  for name, definition in pairs(definitions) do
    registry.offer(name, definition)
  end
end

-- Sent again, it changes what the worker serves. A worker that was reaped joins under a new id.
-- Among several partitions it begins with its `share` of slots, or with none if there is a backlog.
-- It returns whether there is.
function ops.join(id, info, definitions)
  local key = keys.worker .. id
  if config.encrypts then encryption.follow_worker() end
  local has_backlog = info.share and call('EXISTS', keys.backlog) == 1
  if call('EXISTS', key) == 0 then
    call('HSET', key, 'places', info.concurrency, 'sent', '0', 'trial', '', 'unread', '0')
    if info.share then call('HSET', key, 'withheld', info.concurrency - (has_backlog and 0 or info.share)) end
    workers.reload(id)
  else
    backlog.leave_pool(workers.get(id), decode(call('HGET', key, 'info')).serves)
  end
  call('HSET', key, 'info', encode(info))
  call('ZADD', keys.leases, clock.real + info.lease, id)
  serve(id, info, 'add')
  ops.offer(definitions)
  return has_backlog
end

local function set_stalled(worker, stalled)
  if stalled ~= (worker.stalled == '1') then workers.set(worker, 'stalled', stalled and '1') end
  worker.remind = true -- of its backlog, in case it has missed that or given up on it
  ready.stir(worker)
end

-- What Redis cannot count: about how many of the worker's steps wait, and the `threads` and `processes` that
-- it has to spare, and the slots `withheld`. This comes from its event loop, which is therefore not blocked.
function ops.spare(id, crowd, spare)
  local worker = workers.get(id)
  if not worker then return end
  spare.crowd = crowd
  for field, count in pairs(spare) do
    if worker[field] ~= count then workers.set(worker, field, count) end
  end
  set_stalled(worker, false)
end

-- The worker takes no more runs.
function ops.retire(id)
  local text = call('HGET', keys.worker .. id, 'info')
  if not text then return end
  local info = decode(text)
  serve(id, info, 'remove')
  for _, served in ipairs(info.serves) do
    registry.review(served[1])
  end
end

local function remove(id)
  ops.retire(id)
  call('DEL', keys.worker .. id)
  call('ZREM', keys.leases, id)
  workers.reload(id)
  fire.take_over(id)
end

-- Also has the other workers look at the timers, since this one may have been timing the next.
function ops.leave(id)
  remove(id)
  call('SPUBLISH', keys.clock, 0)
end

-- If Redis's clock ran fast and was put back, a lease can end far in the future. The furthest goes first.
local function shorten_furthest_lease()
  local furthest = call('ZRANGE', keys.leases, '-1', '-1', 'WITHSCORES')
  local info = furthest[1] ~= config.worker and call('HGET', keys.worker .. furthest[1], 'info')
  if info then call('ZADD', keys.leases, 'LT', digits[clock.real + decode(info).lease], furthest[1]) end
end

-- Returns false if the worker has been reaped, and 'deaf' if it is not subscribed here, as when a
-- failover left its inbox on a replica. `may_reap` is false just after it lost touch itself.
-- While it is `stalled` it keeps its runs, but is given no more.
function ops.renew(id, lease, may_reap, trouble, stalled)
  if not workers.get(id) then return false end
  set_stalled(workers.get(id), stalled or false)
  call('ZADD', keys.leases, digits[clock.real + lease], id)
  shorten_furthest_lease()
  local key = keys.worker .. id
  if trouble then
    call('HSET', key, 'trouble', trouble)
  else
    call('HDEL', key, 'trouble')
  end
  -- An empty message lets the worker notice that it has missed one.
  workers.tell(id)
  -- If nobody renewed for a whole lease then Redis may have been away, and all get time to come back.
  local beats = call('HMGET', keys.meta, 'beat', 'calm')
  local calm = beats[1] and clock.real - beats[1] > lease and clock.real + lease or tonumber(beats[2] or 0)
  calm = math.min(calm, clock.real + lease)
  call('HSET', keys.meta, 'beat', digits[clock.real], 'calm', digits[calm])
  if may_reap and clock.real >= calm then
    for _, dead in ipairs(call('ZRANGE', keys.leases, 0, clock.real, 'BYSCORE', 'LIMIT', 0, 10)) do
      remove(dead)
    end
  end
  return workers.listening(id) or 'deaf'
end

-- The worker has read this many more bytes, or with false has a new connection, on which nothing waits.
function ops.acknowledge(id, count)
  local worker = workers.get(id)
  if not worker then return end
  worker.unread = count and math.max(worker.unread - count, 0) or 0
  worker.changed = true
end

-- Tells a worker that may have missed messages which runs it owns. Returns the next cursor.
function ops.owned(id, cursor)
  local page = call('SSCAN', keys.owned .. id, cursor, 'COUNT', 200)
  for _, run_id in ipairs(page[2]) do
    local run = runs.get(run_id)
    if run and run.owner == id and workers.get(id) then
      workers.tell(id, encode({ 'owned', run.id, run.token, run.seq }))
    end
  end
  ready.stir(workers.get(id))
  return page[1]
end

function ops.snapshot(id, claim)
  local run = runs.get(id)
  if not run or run.token ~= claim then return false end
  owners.snapshot(run)
  return true
end

-- What a message left out: [the run's input], or with a name [that entry]. False if the claim has ended.
function ops.fetch(id, claim, name)
  local run = runs.get(id)
  if not run or run.token ~= claim then return false end
  if name then return nil, '[' .. (call('HGET', keys.journal(run), name) or 'false') .. ']' end
  return { call('HGET', keys.data .. id, 'input') }
end

-- [worker, what it keeps failing at] for each live worker that is in trouble.
function ops.troubles()
  local found = {}
  for _, id in ipairs(call('ZRANGE', keys.leases, digits[clock.real], '+inf', 'BYSCORE', 'LIMIT', '0', '5000')) do
    local trouble = call('HGET', keys.worker .. id, 'trouble')
    if trouble then found[#found + 1] = { id, trouble } end
    if #found == 100 then break end
  end
  return found
end
