-- A pool is the workers that serve the same workflows and versions. They share an index of the backlog.
-- A worker of format 1 is in none, and neither is one that is stopping.
--
-- pool:<pool>       set of worker ids
-- pools:<workflow>  sorted set of `<version>|<pool>` by version

local function name_of(serves)
  local names = {}
  for i, served in ipairs(serves) do
    names[i] = pair(digits[served[2]], served[1])
  end
  table.sort(names)
  return redis.sha1hex(encode(names)):sub(1, 16)
end

-- Who may take from these workflows' queues has changed, and so may the version that a new run gets.
local function review_queues(serves)
  if call('EXISTS', keys.backlog) == 0 then return end
  for _, served in ipairs(serves) do
    local queues = {}
    for _, need in ipairs(ready.NEEDS) do
      queues[#queues + 1] = need .. '|0|' .. served[1]
      queues[#queues + 1] = need .. '|' .. digits[served[2]] .. '|' .. served[1]
    end
    for i, holds_runs in ipairs(call('SMISMEMBER', keys.backlog, unpack(queues))) do
      if holds_runs == 1 then backlog.review(queues[i]) end
    end
  end
end

-- `serves` is a list of [workflow, version].
function backlog.join_pool(worker, serves)
  local pool = name_of(serves)
  call('SADD', keys.pool .. pool, worker.id)
  for _, served in ipairs(serves) do
    call('ZADD', keys.pools .. served[1], served[2], digits[served[2]] .. '|' .. pool)
  end
  workers.set(worker, 'pool', pool)
  workers.set(worker, 'vacant', '')
  review_queues(serves)
  ready.stir(worker)
end

-- A script of format 1 reaps a worker without taking it out of its pool.
local function has_workers(pool)
  while true do
    local id = call('SRANDMEMBER', keys.pool .. pool)
    if not id then return false end
    if call('EXISTS', keys.worker .. id) == 1 then return true end
    call('SREM', keys.pool .. pool, id)
  end
end

function backlog.leave_pool(worker, serves)
  review_queues(serves)
  local pool = worker.pool
  if not pool then return end
  workers.set(worker, 'pool', nil)
  call('SREM', keys.pool .. pool, worker.id)
  for _, need in ipairs(ready.NEEDS) do
    call('SREM', keys.vacant .. need .. '|' .. pool, worker.id)
  end
  if has_workers(pool) then return end
  for _, need in ipairs(ready.NEEDS) do
    call('UNLINK', keys.heads .. need .. '|' .. pool, keys.vacant .. need .. '|' .. pool)
  end
  for _, served in ipairs(serves) do
    call('ZREM', keys.pools .. served[1], digits[served[2]] .. '|' .. pool)
  end
end
