-- What the command line and the dashboard list and tidy, beyond single runs.

function ops.now()
  return clock.now
end

-- How many live workers serve a workflow, in all and by version. Only another worker reaps a dead one, so
-- the last to die stays listed.
local function count_workers(name)
  local members = call('ZRANGE', keys.serving .. name, 0, -1)
  local seen, by_version = {}, {}
  local count = 0
  for _, member in ipairs(members) do
    local version, worker = member:match('^(%d+)|(.*)$')
    if tonumber(call('ZSCORE', keys.leases, worker) or 0) >= clock.real then
      by_version[version] = (by_version[version] or 0) + 1
      if not seen[worker] then count = count + 1 end -- it may serve several versions
      seen[worker] = true
    end
  end
  work.left = work.left - 0.1 - #members / 20
  return count, by_version
end

-- A page of definitions: [next cursor, name -> [definition, its live workers, version -> live workers]].
function ops.workflow_page(cursor)
  local found = {}
  cursor = scan.hash(keys.workflows, cursor, function(name, text)
    found[name] = { decode(text), count_workers(name) }
  end)
  return { cursor, found }
end

function ops.forget_workflow(name)
  if not registry.get(name) then
    refuse('RunNotFoundError', 'no workflow "' .. name .. '" is registered. `rdurable workflows` lists them.')
  end
  if count_workers(name) > 0 then
    refuse('RunStateError', 'a live worker serves "' .. name .. '". Deploy without it first.')
  end
  registry.replace(name)
end

-- Each kind of buffer: its index, then for one member its name, size and oldest stamp, the payload and
-- expiry of that oldest item, and its removal.
local buffers = {
  signals = {
    index = keys.tokens,
    describe = function(token)
      local key = keys.signals .. token
      local oldest = call('LINDEX', key, 0) or ''
      spend_bytes(#oldest)
      return token:sub(3), call('LLEN', key), oldest:sub(1, 16)
    end,
    member = function(name)
      return 's|' .. name
    end,
    head = function(token)
      local stamp, expires, payload = (call('LINDEX', keys.signals .. token, 0) or ''):match('^(%d+)|(%d*)|(.*)$')
      return tonumber(expires or '') and call('HGET', keys.perishable, stamp) or payload, tonumber(expires or '')
    end,
    remove = signals.pop,
  },
  events = {
    index = keys.buffered,
    describe = function(event)
      return event, call('HLEN', keys.events .. event), events.oldest(event) or ''
    end,
    member = function(name)
      return name
    end,
    head = function(event)
      local kept = decode(call('HGET', keys.events .. event, events.oldest(event) or '') or '{}')
      return kept.payload, kept.expires
    end,
    remove = events.remove,
  },
}

-- A page of buffers: [next cursor, [[name, count, oldest stamp], ...]].
function ops.buffers(kind, cursor)
  local found = {}
  cursor = scan.set(buffers[kind].index, cursor, function(member)
    found[#found + 1] = { buffers[kind].describe(member) }
    work.left = work.left - 0.2
  end)
  return { cursor, found }
end

-- The oldest item of a buffer: {bytes, expires, payload (if it has at most `most` bytes)}, or false.
function ops.buffer_head(kind, name, most)
  local payload, expires = buffers[kind].head(buffers[kind].member(name))
  if not payload then return false end
  spend_bytes(#payload)
  local bytes = envelopes.plain_size(payload)
  return { bytes = bytes, expires = expires, payload = bytes <= most and payload or nil }
end

-- Drops a chunk of what was buffered up to the moment `before`, and returns how many that was.
function ops.drop_buffered(kind, name, before)
  local buffer, dropped = buffers[kind], 0
  local member = buffer.member(name)
  while work.left > 0 do
    local _, _, stamp = buffer.describe(member)
    if stamp == '' or stamp / 1000 >= before + 1 then break end
    buffer.remove(member, stamp)
    dropped = dropped + 1
    work.left = work.left - 0.5
  end
  return dropped
end

function ops.check_webhook(secret)
  if not minted.token(secret) then refuse('WaitNotFoundError', 'that webhook does not exist, or its run has ended.') end
end
