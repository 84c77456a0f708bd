-- Runs that are ready to execute. The batch that makes a run ready also claims it for a worker with a
-- free place, so a start or a parked run's signal reaches code in one hop. Only the rest queue.
--
-- ready:<queue>       sorted set; a queue is `<n or s>|<version>|<workflow>`, where s holds repeat
--                     suspects and version 0 stands for the highest that a live worker serves
-- backlog             set of the queues that hold runs
-- serving:<workflow>  sorted set of `<version>|<worker>` by version
local PRIORITY_STEP = 3e13 -- microseconds: a level outranks a year of waiting
local fresh, scores, serving, stirred = {}, {}, {}, false

-- Notes that a queued run may now have a taker.
function ready.stir()
  stirred = true
end

function ready.add(r)
  if r.queue or r.owner or r.paused or r.start_at or r.ended then return end
  r.queue = (r.suspect and 's|' or 'n|') .. digits[r.version] .. '|' .. r.workflow
  scores[r] = clock.stamp() - (r.priority or 0) * PRIORITY_STEP
  fresh[#fresh + 1] = r
  runs.touch(r)
end

function ready.remove(r)
  if r.queue and not scores[r] then
    call('ZREM', P .. 'ready:' .. r.queue, r.id)
    if call('EXISTS', P .. 'ready:' .. r.queue) == 0 then call('SREM', P .. 'backlog', r.queue) end
  end
  r.queue, scores[r] = nil, nil
end

-- The ids of the workers that may take from a queue, and the version that they would run.
local function takers(queue)
  if not serving[queue] then
    local wanted, workflow = queue:match('^.|(%d+)|(.*)$')
    local ids = {}
    for _, member in ipairs(call('ZRANGE', P .. 'serving:' .. workflow, 0, -1, 'REV')) do
      local version, id = member:match('^(%d+)|(.*)$')
      if wanted == '0' then wanted = version end
      if version == wanted then ids[#ids + 1] = id end
    end
    serving[queue] = { ids, tonumber(wanted) }
  end
  return unpack(serving[queue])
end

-- The freest of three workers that are connected: even enough, at a cost that a fleet does not raise.
local function pick(queue)
  local ids, version = takers(queue)
  local suspect, best, looked = queue:sub(1, 1) == 's', nil, 0
  for i = 1, #ids do
    local w = workers.get(ids[(i + clock.now) % #ids + 1])
    if w and w.places > 0 and not (suspect and w.trial ~= '') then
      if w.listening == nil then w.listening = workers.listening(w.id) end
      if w.listening then
        if not best or w.places > best.places then best = w end
        looked = looked + 1
        if looked == 3 then break end
      end
    end
  end
  return best, version
end

local function hand_over(r, w, version)
  work.left = work.left - 1
  r.queue, scores[r] = nil, nil
  runs.touch(r)
  if r.version == 0 then lifecycle.begin_generation(r, version) end
  if r.paused then return end
  if r.suspect then r.trial, w.trial = true, r.id end
  owners.claim(r, w)
end

local function head(queue)
  local score = call('ZRANGE', P .. 'ready:' .. queue, 0, 0, 'WITHSCORES')[2]
  if not score then call('SREM', P .. 'backlog', queue) end
  return score and tonumber(score) or nil
end

local function drain(queues)
  local heads = {}
  for queue in pairs(queues) do heads[queue] = pick(queue) and head(queue) or nil end
  while next(heads) do
    if work.left <= 0 then return timers.notice(clock.now) end
    local first
    for queue, score in pairs(heads) do
      if not first or score < heads[first] then first = queue end
    end
    local w, version = pick(first)
    if w then
      local r = runs.get(call('ZPOPMIN', P .. 'ready:' .. first)[1])
      if r then hand_over(r, w, version) end
    end
    heads[first] = w and head(first) or nil
  end
end

function ready.flush()
  if not stirred and #fresh == 0 then return end
  work.left = 100
  local queues = {}
  for _, queue in ipairs(call('SMEMBERS', P .. 'backlog')) do queues[queue] = true end
  local direct = not next(queues)
  for _, r in ipairs(fresh) do direct = direct and not r.priority end
  for _, r in ipairs(fresh) do
    if scores[r] then
      local w, version
      if direct and work.left > 0 then w, version = pick(r.queue) end
      if w then
        hand_over(r, w, version)
      else
        call('ZADD', P .. 'ready:' .. r.queue, string.format('%d', scores[r]), r.id)
        if not queues[r.queue] then queues[r.queue] = call('SADD', P .. 'backlog', r.queue) end
        scores[r] = nil
      end
    end
  end
  drain(queues)
end
