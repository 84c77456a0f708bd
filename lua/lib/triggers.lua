-- Runs that an event starts, at once or when a window closes.
--
-- window:<pair>  list of the payloads that a debounce or a batch holds, per workflow and event

local function start(workflow, input)
  -- Two partitions can give out the same stamp.
  local id = workflow .. '-' .. clock.stamp() .. (config.partitions and '-' .. config.partition or '')
  remote.start({ id = id, workflow = workflow }, input)
  spend_bytes(#input)
end

-- A window closes. The list's first item is 0 for a debounce and the size in bytes for a batch, so the
-- window outlives a changed definition.
function fire.close_window(window)
  local payloads = call('LRANGE', keys.window .. window, 0, -1)
  call('UNLINK', keys.window .. window)
  local bytes = table.remove(payloads, 1)
  work.left = work.left - #payloads / 100
  if bytes then start((unpair(window)), bytes == '0' and payloads[1] or '[' .. table.concat(payloads, ',') .. ']') end
end

local function collect(window, rule, payload)
  local key = keys.window .. window
  local timer = TIMER.close_window .. window
  local adds = rule.size and envelopes.plain_size(payload) + 1 or 0
  local closes = call('ZSCORE', keys.timers, timer)
  local bytes = closes and tonumber(call('LINDEX', key, 0))
  if bytes and (tonumber(closes) <= clock.exact or (bytes > 0) ~= (adds > 0) or bytes + adds >= config.max_payload) then
    fire.close_window(window)
    bytes = false
  end
  if bytes then
    call('LSET', key, 0, bytes + adds)
  else
    call('RPUSH', key, adds)
  end
  if bytes == 0 then call('LTRIM', key, 0, 0) end
  spend_bytes(#payload)
  if call('RPUSH', key, payload) > (rule.size or 2) then
    timers.clear(timer)
    fire.close_window(window)
  elseif not bytes or bytes == 0 then
    timers.set(timer, clock.exact + rule.wait)
  end
end

-- Starts a workflow that an event triggers, or adds to its window.
function registry.trigger(workflow, event, payload)
  local rule = (registry.get(workflow) or {}).window -- it may have been forgotten while the event queued
  if rule then
    collect(pair(workflow, event), rule, payload)
  else
    start(workflow, payload)
  end
  work.left = work.left - 1
end
