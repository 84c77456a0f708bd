-- The audit's rules for limits and their stacks.

function audit.limit_rules(whole, each, tools)
  local need = tools.need
  local score = tools.score

  whole['stack:'] = function(stack)
    local at, parent, last = stacks.ticket(stack).at, stacks.places(stack)
    need(limits.first(stack), 'leftovers', 'a ticket remains of a stack of limits that nothing waits for')
    need(
      (at == parent or at == last) and score(limits.line(at), stack),
      'waits',
      'a stack of limits is in no line, so its steps would never be served'
    )
    for _, key in ipairs(limits.keys_of(stack)) do
      local state = call('HMGET', keys.limit .. key, 'rule', 'stacked')
      need(state[1] and tonumber(state[2] or 0) > 0, 'waits', 'a limit that steps wait for would lose its rule')
    end
  end

  whole['limit:'] = function(key)
    local state = call('HMGET', keys.limit .. key, 'used', 'stacked')
    local used, stacked = tonumber(state[1] or 0), tonumber(state[2] or 0)
    need(used >= 0 and stacked >= 0, 'waits', 'a limit has been freed more often than it was taken')
    need(
      used > 0
        or stacked > 0
        or score(keys.expiries, TIMER.remove_limit .. key)
        or score(keys.timers, TIMER.serve_limit .. key),
      'leftovers',
      'a limit that nothing uses would never be removed'
    )
  end

  each['holds:'] = function(id, name)
    local run = runs.get(id)
    local entry = run and journal.get(run, name)
    for _, key in ipairs(entry and entry.held and not entry.home and limits.keys_of(entry.held) or {}) do
      local used = tonumber(call('HGET', keys.limit .. key, 'used') or 0)
      need(used > 0, 'waits', 'a step holds a place that its limit does not count')
    end
  end
end

-- For the line of a limit or a stack.
function audit.limit_line(need, tools)
  if limits.is_stack(need) then
    return tools.need(stacks.ticket(need), 'waits', 'steps queue for a stack of limits that has no ticket')
  end
  tools.need(
    tonumber(call('HGET', keys.limit .. need, 'used') or 0) > 0 or tools.score(keys.timers, TIMER.serve_limit .. need),
    'waits',
    'steps queue for a limit that nothing uses'
  )
end
