-- Child runs. A result is read from the child itself, so none is stored for a parent that never asks.
--
-- children:<id>  sorted set of a run's children, by creation stamp
-- attached:<id>  set of the live children that the run would take down with it
local function report(r, e, child)
  if child.ended == 'completed' then return waits.settle(r, e, 'COMPLETED', runs.outcome(child)) end
  waits.settle(r, e, 'FAILED', '{"child":"' .. child.ended .. '","error":' .. runs.outcome(child) .. '}')
end

-- `spec` is the child's id, workflow and options; `kept` has it outlive its retention for the parent.
function children.start(r, e, spec, input)
  local maker, old = r.stamp .. '|' .. journal.ref(r, (e.redo or 0) .. '|' .. e.name), runs.get(spec.id)
  maker = redis.sha1hex(maker):sub(1, 16)
  if old and old.maker == maker then return end
  if old and not (old.ended and old.parent == r.id) then
    refuse('RunConflictError', 'a run "' .. spec.id .. '" already exists. Give the child another run_id, or none.')
  end
  if r.depth and r.depth < 1 then
    refuse('BudgetExceededError', 'run "' .. r.id .. '" is as deep as its budget allows, so it cannot start a child.')
  end
  if r.max_children and (r.children or 0) >= r.max_children then
    refuse('BudgetExceededError', 'run "' .. r.id .. '" has started all ' .. r.max_children
      .. ' children that its budget allows.')
  end
  if old and not lifecycle.purge(old) then
    refuse('RunConflictError', 'the earlier run "' .. spec.id .. '" is still being removed. Use another run_id.')
  end
  r.children = (r.children or 0) + 1
  spec.parent, spec.maker, spec.priority = r.id, maker, spec.priority or r.priority
  if r.depth then spec.depth = math.min(spec.depth or r.depth, r.depth - 1) end
  spec.kept, spec.trace = spec.kept and r.generation, r.trace
  lifecycle.create(spec, input)
  call('ZADD', P .. 'children:' .. r.id, spec.stamp, spec.id)
  if not spec.detached then call('SADD', P .. 'attached:' .. r.id, spec.id) end
end

function children.wait(r, e)
  local child = runs.need(e.about)
  if child.ended then return report(r, e, child) end
  e.token = 'c|' .. child.id
  waits.open(r, e)
end

function children.ended(child)
  call('SREM', P .. 'attached:' .. child.parent, child.id)
  -- Only the parent waits for a child, so this is a short line.
  for _, ref in ipairs(call('ZRANGE', P .. 'waiters:c|' .. child.id, 0, -1)) do
    local r, e = journal.find(ref)
    if e then report(r, e, child) end
  end
end

-- Cancels the child behind an entry, since nobody will read its result.
function children.give_up(e)
  local child = runs.get(e.about)
  if child and not child.ended then lifecycle.cancel(child, 'its parent stopped waiting for it') end
end

-- True if the child has gone down with its parent, or is about to.
function children.orphaned(id)
  local child = runs.get(id)
  return child and not child.detached and (child.orphaned or not child.ended)
end

-- True while a parent may still ask for this ended child's result.
function children.wanted(child)
  local parent = child.kept and runs.get(child.parent)
  return parent and not parent.ended and parent.generation == child.kept and parent.stamp < child.stamp
end

-- The set moves aside, so that the children of a next generation or a retry are not caught by the job.
function children.cancel_all(r)
  if call('EXISTS', P .. 'attached:' .. r.id) == 0 then return end
  local job = clock.stamp()
  call('RENAME', P .. 'attached:' .. r.id, P .. 'orphans:' .. job)
  timers.job('c|' .. job)
end

function fire.c(job)
  while work.left > 0 do
    local id = call('SPOP', P .. 'orphans:' .. job)
    if not id then return end
    local child = runs.get(id)
    if child and not child.ended then
      child.orphaned = true
      lifecycle.cancel(child, 'its parent ended')
    end
    work.left = work.left - 1
  end
  timers.job('c|' .. job)
end
