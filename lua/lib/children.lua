-- Child runs. A result is read from the child itself, so none is stored for a parent that never asks.
--
-- children:<id>  sorted set of a run's children, by creation stamp
-- attached:<id>  set of the live children that the run would take down with it
-- data:<id>      `$<child id>`: that child, in another partition, has ended by itself
--
-- The first two are where the children live, under the parent's shadow if the parent does not.
local function report(run, entry, child)
  if child.ended == 'completed' then return waits.settle(run, entry, 'COMPLETED', runs.outcome(child)) end
  waits.settle(run, entry, 'FAILED', '{"child":"' .. child.ended .. '","error":' .. runs.outcome(child) .. '}')
end

-- Checks the run's budgets, and fills in what the child inherits. It is done where the run lives.
function children.prepare(run, spec, counted)
  if run.depth and run.depth < 1 then
    refuse('BudgetExceededError', 'run "' .. run.id .. '" is as deep as its budget allows, so it cannot start a child.')
  end
  if run.max_children and not counted and (run.children or 0) >= run.max_children then
    refuse(
      'BudgetExceededError',
      'run "' .. run.id .. '" has started all ' .. run.max_children .. ' children that its budget allows.'
    )
  end
  if run.inherit_tags or run.inherited then children.inherit_tags(run, spec) end
  spec.parent = run.id
  spec.priority = spec.priority or run.priority
  spec.fair_key = spec.fair_key or run.fair_key
  spec.metadata = spec.metadata or run.metadata
  if run.depth then spec.depth = math.min(spec.depth or run.depth, run.depth - 1) end
  spec.kept, spec.trace = spec.kept and run.generation, run.trace
end

local function adopt(run, child)
  call('ZADD', keys.children .. run.id, child.stamp, child.id)
  if not (child.detached or child.ended) then call('SADD', keys.attached .. run.id, child.id) end
end

-- `spec` is the child's id, workflow and options; `kept` has it outlive its retention for the parent.
function children.start(run, entry, spec, input)
  local maker = run.stamp .. '|' .. journal.ref(run, (entry.redo or 0) .. '|' .. entry.name)
  local old = runs.get(spec.id)
  maker = redis.sha1hex(maker):sub(1, 16)
  if old and old.maker == maker then
    -- A failover may have set the parent back to before this start, so that its shadow was forgotten.
    if run.real and not call('ZSCORE', keys.children .. run.id, old.id) then adopt(run, old) end
    return
  end
  if old and not (old.ended and old.parent == run.id) then
    refuse('RunConflictError', 'a run "' .. spec.id .. '" already exists. Give the child another run_id, or none.')
  end
  if not run.real then children.prepare(run, spec) end
  if old and not lifecycle.purge(old) then
    refuse('RunConflictError', 'the earlier run "' .. spec.id .. '" is still being removed. Use another run_id.')
  end
  if not run.real then run.children = (run.children or 0) + 1 end
  spec.maker, spec.parent_stamp = maker, run.real and run.stamp
  lifecycle.create(spec, input)
  adopt(run, spec)
end

function children.wait(run, entry)
  local child = runs.get(entry.about)
  if not child or child.parent ~= run.id then child = children.need_replaced(run, entry.about) end
  if child.ended then return report(run, entry, child) end
  entry.token = 'c|' .. child.id
  waits.open(run, entry)
end

-- The record of a child's parent, or of its shadow, unless a later run has the parent's id.
function children.parent_of(child)
  local parent = runs.get(child.parent)
  -- The stamps of two partitions come from two clocks, so they cannot be ordered.
  if child.parent_stamp then return parent and parent.stamp == child.parent_stamp and parent end
  return parent and parent.stamp < child.stamp and parent
end

function children.ended(child)
  call('SREM', keys.attached .. child.parent, child.id)
  local shadow = child.parent_stamp and child.kept and not (child.detached or child.orphaned) and children.parent_of(child)
  if shadow then outbox.post(shadow.real, 'child_ended', shadow.id, shadow.stamp, child.id) end
  -- Only the parent waits for a child, so this is a short line.
  for _, ref in ipairs(call('ZRANGE', keys.waiters .. 'c|' .. child.id, 0, -1)) do
    local run, entry = journal.find(ref)
    if entry then report(run, entry, child) end
  end
end

-- Cancels the child behind an entry, since nobody will read its result.
function children.give_up(entry)
  local child = runs.get(entry.about)
  if child and child.parent and not child.ended then lifecycle.cancel(child, 'its parent stopped waiting for it') end
end

-- A child in another partition has ended by itself, so a retry of its parent need not start it again.
function children.note_own_ending(run, id)
  call('HSET', keys.data .. run.id, '$' .. id, '1')
end

-- True if the child that this entry started has gone down with the run, or is about to.
function children.orphaned(run, entry)
  if entry.home then return not entry.detached and call('HEXISTS', keys.data .. run.id, '$' .. entry.about) == 0 end
  local child = runs.get(entry.about)
  return child and child.parent and not child.detached and (child.orphaned or not child.ended)
end

-- True while a parent may still ask for this ended child's result.
function children.wanted(child)
  local parent = child.kept and children.parent_of(child)
  return parent and not parent.ended and parent.generation == child.kept
end

-- True while a retry of its parent could. With `failed_retention` that may be long after the child's own retention.
function children.wanted_by_retry(child)
  local parent = child.kept and children.parent_of(child)
  if not parent or parent.ended == 'completed' or parent.failed_retention == nil then return false end
  return parent.generation == child.kept
end

-- The set moves aside, so that the children of a next generation or a retry are not caught by the job.
function children.cancel_all(run)
  for home, lasts in pairs(run.shadows or {}) do
    if lasts == remote.UNTIL_REMOVED then outbox.post(tonumber(home), 'cancel_children', run.id) end
  end
  if call('EXISTS', keys.attached .. run.id) == 0 then return end
  local job = clock.stamp()
  call('RENAME', keys.attached .. run.id, keys.orphans .. job)
  timers.job(TIMER.cancel_orphans .. job)
end

function fire.cancel_orphans(job)
  timers.drain(keys.orphans .. job, TIMER.cancel_orphans .. job, function(id)
    local child = runs.get(id)
    if child and child.parent and not child.ended then -- one with no parent has replaced it
      child.orphaned = true
      lifecycle.cancel(child, 'its parent ended')
    end
  end)
end
