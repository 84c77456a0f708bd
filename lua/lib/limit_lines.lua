-- Whose turn it is under a limit: by priority, then so that fair keys take turns, then in order of arrival.
--
-- waiters:l|<key>  a line (fairness.lua) of references to steps, and of the tickets of stacks (limit_stacks.lua)
local FEW = 8 -- this many limits are served even with no allowance left, so that the usual case needs no job
local stirred, position = {}, {} -- the limits that may be able to grant a slot; the last is served first
local freed_in_stacks = {}

function limits.line(need)
  return keys.waiters .. 'l|' .. need
end

function limits.first(need)
  return call('ZRANGE', limits.line(need), '0', '0')[1]
end

-- Has the limit served before the batch ends. `in_stack` says that stacks may be standing aside for it.
function limits.stir(key, in_stack)
  if in_stack then freed_in_stacks[#freed_in_stacks + 1] = key end
  if position[key] == #stirred then return end
  if position[key] then stirred[position[key]] = false end
  stirred[#stirred + 1] = key
  position[key] = #stirred
end

function limits.join(run, entry, ref)
  local need = entry.token:sub(3)
  fairness.join(limits.line(need), ref, run)
  if not limits.is_stack(need) then return end
  stacks.count_step(need, 1)
  stacks.place(need, 'changed')
end

local function leave(need, ref, run, served)
  local line = limits.line(need)
  local was_stacked = limits.is_stack(need) and call('ZSCORE', line, ref)
  fairness.leave(line, ref, run, served)
  if not was_stacked then return end
  stacks.count_step(need, -1)
  stacks.place(need, served and 'served' or 'changed')
end

function limits.leave(run, entry, ref)
  leave(entry.token:sub(3), ref, run, entry.held ~= nil)
end

function limits.can_execute(run)
  if run.paused then return false end
  return run.owner or call('ZCOUNT', keys.serving .. run.workflow, run.version, run.version) > 0
end

-- Lets one step through, or moves one ticket. Returns false if the limit has nothing more to do.
local function serve_one(key)
  local member = not limits.is_taken(key) and limits.first(key)
  if not member or limits.blocks(key) then return false end
  local need = key
  while limits.is_stack(member) do
    if stacks.move(member, need) then return true end
    need, member = member, limits.first(member)
  end
  local run, entry = journal.find(member)
  if not entry or entry.token ~= 'l|' .. need then
    leave(need, member, {}, false)
    return true
  end
  -- A run that cannot execute would sit on the slots, so it only leaves the line.
  if limits.can_execute(run) then limits.take(run, entry, need) end
  waits.release_step(run, entry)
  return true
end

function limits.serve()
  -- A step frees all its limits at once. What stood aside for one goes back first, to have its turn at the others.
  while #freed_in_stacks > 0 do
    local key = table.remove(freed_in_stacks)
    if work.left > 0 then stacks.call_back(key) end
  end
  while #stirred > 0 do
    local key = stirred[#stirred]
    if key and work.left > 0 and serve_one(key) then
      work.left = work.left - 1
    else
      stirred[#stirred] = nil
      if key then
        position[key] = nil
        if work.left > 0 then limits.remove_when_unused(key) else timers.job(TIMER.serve_limit .. key) end
        work.left = work.left - 0.5
      end
    end
  end
end

function limits.flush()
  if #stirred == 0 then return end
  work.left = math.max(work.left, 4 * math.min(#stirred, FEW))
  limits.serve()
end
