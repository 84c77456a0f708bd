-- Runs that are ready to execute. The batch that makes a run ready also claims it for a vacant worker, so a
-- start or a parked run's signal reaches code in one hop. Only the rest queue, in backlog.lua.
--
-- A queue is `<need>|<version>|<workflow>`, where version 0 stands for the highest that a live worker serves.
-- The need is what its runs ask of a worker besides a slot: n for nothing, s for no other suspect on trial,
-- t for a thread and p for a process.
--
-- serving:<workflow>  sorted set of `<version>|<worker>` by version
local SAMPLE, CHOICES = 8, 3 -- workers
local SPARE = { t = 'threads', p = 'processes' }
local WAITED_FOR = { n = 'worker', s = 'worker', t = 'thread', p = 'process' }
local NOTICEABLE = 10 -- milliseconds
local fresh, is_fresh = {}, {}
local stirred = {}
local takers = {}

ready.NEEDS = { 'n', 's', 't', 'p' }

-- Has the end of the batch look for work for this worker, which may have more room than it had.
function ready.stir(worker)
  if worker and worker.pool then stirred[worker.id] = true end
end

function ready.add(run)
  if run.queue or run.owner or run.paused or run.start_at or run.returning or run.ended then return end
  run.queue = (run.suspect and 's' or run.gave_way or 'n') .. '|' .. digits[run.version] .. '|' .. run.workflow
  fresh[#fresh + 1] = run
  is_fresh[run] = #fresh
  runs.touch(run)
end

function ready.remove(run)
  if run.queue and not is_fresh[run] then backlog.remove(run) end
  if run.warm then owners.forget_warm(run) end
  run.queue, run.queued_at, run.gave_way, is_fresh[run] = nil, nil, nil, nil
end

-- A worker that serves several partitions lets one of them at a time send it suspects.
local function takes_suspects(worker)
  return not worker.withheld or call('HGET', keys.worker .. worker.id, 'suspects') == '1'
end

function ready.has_room(worker, need)
  if workers.room(worker) <= 0 or worker.stalled then return false end
  if need == 's' then return worker.trial == '' and takes_suspects(worker) end
  return need == 'n' or not worker.pool or worker[SPARE[need]] > 0
end

-- Whether no run with this need is waiting for the worker. One of format 1 has no pool, and looks for itself.
function ready.is_vacant(worker, need)
  return not worker.pool or worker.vacant:find(need, 1, true) ~= nil
end

local function sample(queue)
  local wanted, workflow = queue:match('^.|(%d+)|(.*)$')
  local key = keys.serving .. workflow
  local members = call('ZRANDMEMBER', key, digits[SAMPLE], 'WITHSCORES')
  local version = tonumber(wanted)
  if version == 0 then
    local top = #members < 2 * SAMPLE and members or call('ZRANGE', key, '-1', '-1', 'WITHSCORES')
    for i = 2, #top, 2 do
      version = math.max(version, tonumber(top[i]))
    end
  end
  local ids = {}
  for i = 1, #members, 2 do
    if tonumber(members[i + 1]) == version then ids[#ids + 1] = members[i]:match('|(.*)$') end
  end
  return { ids = ids, version = version }
end

-- The version that a queue's runs would get, and the `ids` of a few workers that serve it. Only for a flush.
function ready.takers(queue)
  takers[queue] = takers[queue] or sample(queue)
  return takers[queue]
end

-- The freest of three workers. That spreads runs evenly enough, and costs the same however many there are.
-- If all three are full, the backlog finds any other that is not.
local function pick(queue)
  local ids, need = ready.takers(queue).ids, queue:sub(1, 1)
  local best = nil
  local looked = 0
  for i = 1, #ids do
    local worker = workers.get(ids[(i + clock.now) % #ids + 1])
    local fits = worker and ready.has_room(worker, need) and ready.is_vacant(worker, need) and workers.hears(worker)
    if fits and (not best or workers.room(worker) - worker.crowd > workers.room(best) - best.crowd) then
      best = worker
    end
    if fits or worker and worker.pool then looked = looked + 1 end
    if looked == CHOICES then break end
  end
  return best
end

-- Tells the run's new owner how long it queued, to be recorded with the steps that it begins next.
local function tell_of_wait(run, queue, since)
  local waited = run.waited
  if waited then
    run.waited = nil
    runs.touch(run)
  end
  if since and clock.now - since >= NOTICEABLE then
    local what = WAITED_FOR[queue:sub(1, 1)]
    waited = waited or {}
    waited[what] = (waited[what] or 0) + clock.now - since
  end
  local owner = waited and workers.get(run.owner)
  if not owner or not owner.pool then return end
  workers.tell(owner.id, encode({ 'owned', run.id, run.token, run.seq, waited }))
end

-- Claims a run that is in no queue any more.
function ready.hand_over(run, worker)
  local queue, since = run.queue, run.queued_at
  work.left = work.left - 1
  run.queue, run.queued_at = nil, nil
  runs.touch(run)
  if run.warm and owners.resume_warm(run, worker) then return tell_of_wait(run, queue, since) end
  if run.version == 0 then lifecycle.begin_generation(run, ready.takers(queue).version) end
  if run.paused then return end
  if run.suspect then run.trial, worker.trial = true, run.id end
  local spare = worker.pool and SPARE[queue:sub(1, 1)]
  if spare then workers.set(worker, spare, worker[spare] - 1) end
  owners.claim(run, worker)
  tell_of_wait(run, queue, since)
end

local function goes_before(one, other)
  if one.priority ~= other.priority then return (one.priority or 0) > (other.priority or 0) end
  return is_fresh[one] < is_fresh[other]
end

function ready.flush()
  work.left = 100
  local placing = {}
  for i, run in ipairs(fresh) do
    if is_fresh[run] == i then placing[#placing + 1] = run end
  end
  if #placing > 1 then table.sort(placing, goes_before) end
  for _, run in ipairs(placing) do
    is_fresh[run] = nil
    local worker = work.left > 0 and pick(run.queue)
    if worker then ready.hand_over(run, worker) else backlog.add(run) end
  end
  for id in pairs(stirred) do
    local worker = workers.get(id)
    if worker and worker.queued then backlog.offer(worker) end
    for _, need in ipairs(ready.NEEDS) do
      -- One that divides its slots among partitions is to hear of a backlog even when it has no room.
      if worker and not ready.is_vacant(worker, need) and (worker.withheld or ready.has_room(worker, need)) then
        backlog.offer(worker)
      end
    end
  end
end
