-- What the command line and the dashboard list and tidy, beyond single runs.

function ops.now()
  return clock.now
end

-- Returns name -> [definition, live workers].
function ops.workflows()
  local found = {}
  for _, name in ipairs(call('HKEYS', P .. 'workflows')) do
    local live = {}
    for _, member in ipairs(call('ZRANGE', P .. 'serving:' .. name, 0, -1)) do live[member:match('|(.*)')] = true end
    found[name] = { registry.get(name), live }
  end
  return found
end

function ops.forget_workflow(name)
  if not registry.get(name) then
    refuse('RunNotFoundError', 'no workflow "' .. name .. '" is registered. `rdurable workflows` lists them.')
  end
  if call('EXISTS', P .. 'serving:' .. name) == 1 then
    refuse('RunStateError', 'a live worker serves "' .. name .. '". Deploy without it first.')
  end
  registry.replace(name)
end

-- Each kind of buffer: its index, then for one member its name, size and oldest stamp, and its removal.
local buffers = {
  signals = {
    index = 'tokens',
    describe = function(token)
      local key = P .. 'signals:' .. token
      return token:sub(3), call('LLEN', key), (call('LINDEX', key, 0) or ''):sub(1, 16)
    end,
    member = function(name) return 's|' .. name end,
    remove = signals.pop,
  },
  events = {
    index = 'buffered',
    describe = function(event) return event, call('HLEN', P .. 'events:' .. event), events.oldest(event) or '' end,
    member = function(name) return name end,
    remove = events.remove,
  },
}

-- A page of buffers: [next cursor, [[name, count, oldest stamp], ...]].
function ops.buffers(kind, cursor)
  local page, found = call('SSCAN', P .. buffers[kind].index, cursor, 'COUNT', 100), {}
  for i, member in ipairs(page[2]) do found[i] = { buffers[kind].describe(member) } end
  return { page[1], found }
end

-- Drops a chunk of what was buffered up to the moment `before`, and returns how many that was.
function ops.drop_buffered(kind, name, before)
  local buffer, dropped = buffers[kind], 0
  local member = buffer.member(name)
  while dropped < 200 do
    local _, _, stamp = buffer.describe(member)
    if stamp == '' or stamp / 1000 >= before + 1 then break end
    buffer.remove(member, stamp)
    dropped = dropped + 1
  end
  return dropped
end

-- The longest-waiting approvals, as [run id, workflow, entry].
function ops.approvals(count)
  local found = {}
  for _, ref in ipairs(call('ZRANGE', P .. 'waiters:p|', 0, count - 1)) do
    local id, name = unpair(ref:match('|(.*)'))
    local r = runs.get(id)
    local e = r and not r.ended and journal.get(r, name)
    if e and e.open then found[#found + 1] = { id, r.workflow, e } end
  end
  return found
end

-- What an approval link is for: [run id, workflow, entry, whether it can be decided now, generation].
function ops.approval_link(secret)
  local hook = hooks.find(secret)
  local r = hook and hook.approval and runs.get(hook.run)
  local e = r and journal.get(r, hook.approval, hook.generation)
  if not e or e.status == 'CUT' then refuse('WaitNotFoundError', 'that approval link does not exist, or has expired.') end
  return { r.id, r.workflow, e, e.open and not r.ended and (e.wake or math.huge) > clock.exact or false, hook.generation }
end

-- For the bucket of `width` ms from `from`: status -> the runs created in it that have that status now.
function ops.started(from, width)
  local counts = {}
  for _, workflow in ipairs(call('SMEMBERS', P .. 'names')) do
    for _, status in ipairs(runs.STATUSES) do
      local count = call('ZCOUNT', runs.index(status, workflow), from .. '000', '(' .. from + width .. '000')
      counts[status] = (counts[status] or 0) + count
    end
  end
  return counts
end

function ops.check_webhook(secret)
  if not hooks.token(secret) then refuse('WaitNotFoundError', 'that webhook does not exist, or its run has ended.') end
end
