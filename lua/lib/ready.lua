-- Runs that are ready to execute. The batch that makes a run ready also claims it for a worker with a
-- free slot, so a start or a parked run's signal reaches code in one hop. Only the rest queue.
--
-- ready:<queue>       sorted set; a queue is `<n or s>|<version>|<workflow>`, where s holds repeat
--                     suspects and version 0 stands for the highest that a live worker serves
-- backlog             set of the queues that hold runs
-- serving:<workflow>  sorted set of `<version>|<worker>` by version
local PRIORITY_STEP = 3e13 -- microseconds: one level of priority outranks a year of waiting
local fresh = {}
local scores = {}
local serving = {}
local stirred = false

-- Has the end of the batch look at the queues, because a worker may now be able to take a run.
function ready.stir()
  stirred = true
end

function ready.add(run)
  if run.queue or run.owner or run.paused or run.start_at or run.ended then return end
  run.queue = (run.suspect and 's|' or 'n|') .. digits[run.version] .. '|' .. run.workflow
  scores[run] = clock.stamp() - (run.priority or 0) * PRIORITY_STEP
  fresh[#fresh + 1] = run
  runs.touch(run)
end

function ready.remove(run)
  if run.queue and not scores[run] then
    call('ZREM', keys.ready .. run.queue, run.id)
    if call('EXISTS', keys.ready .. run.queue) == 0 then call('SREM', keys.backlog, run.queue) end
  end
  run.queue, scores[run] = nil, nil
end

-- The ids of the workers that may take from a queue, and the version that they would run.
local function takers(queue)
  if not serving[queue] then
    local wanted, workflow = queue:match('^.|(%d+)|(.*)$')
    local ids = {}
    for _, member in ipairs(call('ZRANGE', keys.serving .. workflow, 0, -1, 'REV')) do
      local version, id = member:match('^(%d+)|(.*)$')
      if wanted == '0' then wanted = version end
      if version == wanted then ids[#ids + 1] = id end
    end
    serving[queue] = { ids, tonumber(wanted) }
  end
  return unpack(serving[queue])
end

-- Of three connected workers, the one with the most free slots. That spreads runs evenly enough, and costs
-- the same however many workers there are.
local function pick(queue)
  local ids, version = takers(queue)
  local suspect = queue:sub(1, 1) == 's'
  local best = nil
  local looked = 0
  for i = 1, #ids do
    local worker = workers.get(ids[(i + clock.now) % #ids + 1])
    if worker and worker.slots > 0 and not (suspect and worker.trial ~= '') then
      if worker.listening == nil then worker.listening = workers.listening(worker.id) end
      if worker.listening then
        if not best or worker.slots > best.slots then best = worker end
        looked = looked + 1
        if looked == 3 then break end
      end
    end
  end
  return best, version
end

local function hand_over(run, worker, version)
  work.left = work.left - 1
  run.queue, scores[run] = nil, nil
  runs.touch(run)
  if run.version == 0 then lifecycle.begin_generation(run, version) end
  if run.paused then return end
  if run.suspect then
    run.trial, worker.trial = true, run.id
  end
  owners.claim(run, worker)
end

local function head(queue)
  local score = call('ZRANGE', keys.ready .. queue, 0, 0, 'WITHSCORES')[2]
  if not score then call('SREM', keys.backlog, queue) end
  return score and tonumber(score) or nil
end

local function drain(queues)
  local heads = {}
  for queue in pairs(queues) do
    heads[queue] = pick(queue) and head(queue) or nil
  end
  while next(heads) do
    if work.left <= 0 then return timers.notice(clock.now) end
    local first
    for queue, score in pairs(heads) do
      if not first or score < heads[first] then first = queue end
    end
    local worker, version = pick(first)
    if worker then
      local run = runs.get(call('ZPOPMIN', keys.ready .. first)[1])
      if run then hand_over(run, worker, version) end
    end
    heads[first] = worker and head(first) or nil
  end
end

function ready.flush()
  if not stirred and #fresh == 0 then return end
  work.left = 100
  local queues = {}
  for _, queue in ipairs(call('SMEMBERS', keys.backlog)) do
    queues[queue] = true
  end
  local direct = not next(queues)
  for _, run in ipairs(fresh) do
    direct = direct and not run.priority
  end
  for _, run in ipairs(fresh) do
    if scores[run] then
      local worker, version
      if direct and work.left > 0 then
        worker, version = pick(run.queue)
      end
      if worker then
        hand_over(run, worker, version)
      else
        call('ZADD', keys.ready .. run.queue, string.format('%d', scores[run]), run.id)
        if not queues[run.queue] then queues[run.queue] = call('SADD', keys.backlog, run.queue) end
        scores[run] = nil
      end
    end
  end
  drain(queues)
end
