-- Runs that no worker had room for, and how a worker that gets room finds the next. That costs the same
-- however many workflows, queues and workers there are, because each pool (pools.lua) has its own index.
--
-- ready:<queue>         a line of run ids (fairness.lua)
-- backlog               set of the queues that hold runs
-- heads:<need>|<pool>   sorted set of the queues that the pool could take from, by rank. An entry may be too
--                       early, or name an empty queue; whoever meets it puts it right.
-- vacant:<need>|<pool>  set of workers that found those heads empty. Their `vacant` field has the need's letter.
--                       They are given new runs directly, until a run queues and takes that from them.
local changed = {} -- queues whose head may be better than the indexes say
local called = {} -- `<need>|<pool>` whose vacant workers have runs to take
local offered = {} -- workers that have room
local pools = {}
local queues_take_turns

-- Queues go by their heads' scores, which keeps runs in order across workflows. But then one key's flood of
-- one workflow would hold up all the others. So once the namespace has met a key, a queue goes to the back of
-- its priority after each run.
local function in_turns()
  if queues_take_turns == nil then queues_take_turns = call('HEXISTS', keys.meta, 'fair') == 1 end
  return queues_take_turns
end

local function rank_of(score)
  return string.format('%d', in_turns() and fairness.back_of(score) or score)
end

local function is_too_early(rank, score)
  return score > rank and (not in_turns() or fairness.is_lower_priority(score, rank))
end

local function first(key)
  local found = call('ZRANGE', key, '0', '0', 'WITHSCORES')
  return found[1], tonumber(found[2])
end

-- The set of pools that may take from a queue.
local function pools_of(queue)
  if not pools[queue] then
    local version = digits[ready.takers(queue).version]
    pools[queue] = {}
    for _, member in ipairs(call('ZRANGE', keys.pools .. queue:match('^.|%d+|(.*)$'), version, version, 'BYSCORE')) do
      pools[queue][member:match('|(.*)$')] = true
    end
  end
  return pools[queue]
end

function backlog.add(run)
  run.queued_at = clock.now
  if run.fair_key and not in_turns() then
    call('HSET', keys.meta, 'fair', '1')
    queues_take_turns = true
  end
  fairness.join(keys.ready .. run.queue, run.id, run)
  call('SADD', keys.backlog, run.queue)
  changed[run.queue] = true
end

function backlog.remove(run)
  fairness.leave(keys.ready .. run.queue, run.id, run, false)
  if call('EXISTS', keys.ready .. run.queue) == 0 then call('SREM', keys.backlog, run.queue) end
end

-- Has the end of the batch list a queue for each pool that can take from it.
function backlog.review(queue)
  changed[queue] = true
end

-- Has the end of the batch give this worker what it has room for.
function backlog.offer(worker)
  offered[worker] = true
end

-- The same for the vacant workers of `<need>|<pool>`.
function backlog.call_on(index)
  called[index] = true
end

-- A script of format 1 queues runs and reaps workers without keeping the indexes. So ticks go round all queues.
function backlog.sweep()
  if call('EXISTS', keys.backlog) == 0 then return end
  local cursor = call('HGET', keys.meta, 'swept') or '0'
  local page = call('SSCAN', keys.backlog, cursor, 'COUNT', '50')
  for _, queue in ipairs(page[2]) do
    changed[queue] = true
  end
  if page[1] ~= cursor then call('HSET', keys.meta, 'swept', page[1]) end
end

local function list(queue)
  local _, score = first(keys.ready .. queue)
  if not score then return call('SREM', keys.backlog, queue) end
  for pool in pairs(pools_of(queue)) do
    local index = queue:sub(1, 2) .. pool
    call('ZADD', keys.heads .. index, 'LT', rank_of(score), queue)
    called[index] = true
  end
end

-- Gives the worker the head of this queue, or else corrects the index.
local function take(worker, queue, rank)
  local heads, line = keys.heads .. queue:sub(1, 2) .. worker.pool, keys.ready .. queue
  local id, score = first(line)
  work.left = work.left - 0.1
  if not pools_of(queue)[worker.pool] then return call('ZREM', heads, queue) end
  if not id then
    fairness.forget(line)
  elseif not is_too_early(rank, score) then
    local run = runs.get(id)
    fairness.leave(line, id, run or {}, true)
    if run and run.queue == queue then ready.hand_over(run, worker) end
    id, score = first(line)
  end
  if id then return call('ZADD', heads, rank_of(score), queue) end
  call('ZREM', heads, queue)
  call('SREM', keys.backlog, queue)
end

function backlog.vacate(worker, need)
  call('SADD', keys.vacant .. need .. '|' .. worker.pool, worker.id)
  workers.set(worker, 'vacant', worker.vacant .. need)
end

-- The best queue that the worker has room for. It becomes vacant for each need that has none.
local function next_queue(worker)
  local best, best_rank
  for _, need in ipairs(ready.NEEDS) do
    if not ready.is_vacant(worker, need) and ready.has_room(worker, need) then
      local queue, rank = first(keys.heads .. need .. '|' .. worker.pool)
      if not queue then
        backlog.vacate(worker, need)
      elseif not best or rank < best_rank then
        best, best_rank = queue, rank
      end
    end
  end
  return best, best_rank
end

local function go_on_later(index)
  timers.job(TIMER.tidy .. 'vacant:' .. index)
end

local function fill(worker)
  while true do
    local queue, rank = next_queue(worker)
    if not queue or not workers.hears(worker) then break end
    if work.left <= 0 then
      local index = queue:sub(1, 2) .. worker.pool
      call('SADD', keys.vacant .. index, worker.id)
      go_on_later(index)
      break
    end
    take(worker, queue, rank)
  end
  if worker.withheld then backlog.report(worker) end
end

local function fill_vacant(index)
  while call('EXISTS', keys.vacant .. index, keys.heads .. index) == 2 do
    if work.left <= 0 then return go_on_later(index) end
    local worker = workers.get(call('SPOP', keys.vacant .. index))
    if worker and worker.pool == index:sub(3) then
      workers.set(worker, 'vacant', (worker.vacant:gsub(index:sub(1, 1), '')))
      fill(worker)
    end
    work.left = work.left - 0.25
  end
end

function backlog.flush()
  for queue in pairs(changed) do
    list(queue)
  end
  for index in pairs(called) do
    fill_vacant(index)
  end
  for worker in pairs(offered) do
    fill(worker)
  end
end

-- Whether runs are waiting that this worker will be given once it has room.
function backlog.awaits(worker)
  for _, need in ipairs(ready.NEEDS) do
    if worker.pool and call('EXISTS', keys.heads .. need .. '|' .. worker.pool) == 1 then return true end
  end
  return false
end
