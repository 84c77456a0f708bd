-- The work behind a publish, a wait, a timeout or a give-back, which may take several scripts.
--
-- pending:<event>  list of tasks. While one is unfinished the later ones queue, which keeps their order.
local perform = {}

-- Each task returns true once it is done; otherwise it has noted its progress in itself.
function perform.publish(event, task)
  while task.triggers and task.triggers[1] do
    if work.left <= 0 then return false end
    registry.trigger(table.remove(task.triggers), event, task.payload)
  end
  for _, bucket in ipairs(events.buckets(event, task.fields)) do
    repeat
      local run, entry, unfinished = waits.next('e|' .. bucket, task.at)
      if unfinished then return false end
      if entry then
        waits.settle(run, entry, 'COMPLETED', task.payload, events.add_recipient(event, task, run))
        task.reached = task.reached + 1
        work.left = work.left - 1
      end
    until not entry
  end
  if task.reached == 0 and task.buffer then events.keep(event, task) end
  return true
end

-- The bucket of an event whose first waiter has waited longest, and that waiter.
local function longest_line(event, fields)
  local token, ref, since
  for _, bucket in ipairs(events.buckets(event, fields)) do
    local head = call('ZRANGE', keys.waiters .. 'e|' .. bucket, 0, 0, 'WITHSCORES')
    local joined = tonumber(head[2])
    if joined and (not since or joined < since) then
      token, ref, since = 'e|' .. bucket, head[1], joined
    end
  end
  return token, ref
end

function perform.give_back(event, task)
  if task.recipient then return events.miss(task) end
  if task.expires and task.expires <= clock.now then return true end
  while true do
    local token, ref = longest_line(event, task.fields)
    if not token then break end
    local run, entry, unfinished = waits.next(token, clock.exact)
    if unfinished then return false end
    if entry and journal.ref(run, entry.name) == ref then
      waits.settle(
        run,
        entry,
        'COMPLETED',
        task.payload,
        { stamp = task.stamp, expires = task.expires, fields = task.fields }
      )
      return true
    end
  end
  events.keep(event, task)
  return true
end

-- Indexes the buffer for a shape that is new. Then takes a match that the run missed, or else the oldest
-- in the buffer, or else joins the bucket.
function perform.wait(event, task)
  if call('HSETNX', keys.shapes .. event, task.shape, 0) == 1 and task.shape ~= '' then task.after = '' end
  while task.after do
    task.after = events.index_next(event, task.shape, task.after)
    if task.after and work.left <= 0 then return false end
  end
  local run, entry = journal.find(task.ref)
  if entry and run.missed then
    if not events.make_up(run, entry, task) then return false end
    entry = entry.open and entry
  end
  while entry do
    local stamp = events.oldest(event, task.bucket)
    if not stamp or entry.late and stamp / 1000 >= entry.wake then break end
    local kept = events.remove(event, stamp)
    if not kept.expires or kept.expires > clock.now then
      waits.settle(
        run,
        entry,
        'COMPLETED',
        kept.payload,
        { stamp = stamp, expires = kept.expires, fields = kept.fields }
      )
      return true
    end
    work.left = work.left - 1
    if work.left <= 0 then return false end
  end
  call('HINCRBY', keys.shapes .. event, task.shape, entry and entry.token and 0 or 1)
  if not entry then
    events.left({ about = event, shape = task.shape })
    return true
  end
  entry.token = 'e|' .. task.bucket
  waits.join(run, entry)
  journal.put(run, entry)
  return true
end

function perform.time_out(_, task)
  local run, entry = journal.find(task.ref)
  if entry then waits.settle(run, entry, 'TIMED_OUT') end
  return true
end

-- Does the task and returns true, or else queues what is left of it.
function events.submit(event, task)
  if call('EXISTS', keys.pending .. event) == 0 and perform[task.op](event, task) then return true end
  local text = encode(task)
  call('RPUSH', keys.pending .. event, text)
  spend_bytes(#text)
  timers.job(TIMER.drain_event_tasks .. event)
end

-- Works through the queued tasks. Returns true if none is left.
function fire.drain_event_tasks(event)
  local key = keys.pending .. event
  while work.left > 0 do
    local text = call('LINDEX', key, 0)
    if not text then return true end
    local task = decode(text)
    -- A settled wait leaves its line, so a publish that has reached someone can go on without being saved.
    -- Saving it would encode a large payload again each time.
    local unchanged = task.op == 'publish' and task.reached > 0 and not (task.triggers and task.triggers[1])
    if perform[task.op](event, task) then
      call('LTRIM', key, 1, -1)
      if task.room then events.reserve(event, -task.room) end
    elseif not unchanged then
      call('LSET', key, 0, encode(task))
    end
    work.left = work.left - 1
    spend_bytes(#text)
  end
  timers.job(TIMER.drain_event_tasks .. event)
end
