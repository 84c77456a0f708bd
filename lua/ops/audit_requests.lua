-- The audit's rules for requests, and for runs that were replaced.
local KEY_LENGTH = 41

function audit.request_rules(whole, each, tools)
  local need = tools.need
  local exists = tools.exists
  local score = tools.score

  local function part(id)
    need(exists(keys.run .. id), 'leftovers', 'requests remain of a run that is gone')
  end
  whole['callers:'], whole['unanswered:'] = part, part

  local function is_being_told(id, key)
    return score(keys.timers, TIMER.tell_callers .. pair(key, id))
  end

  each['callers:'] = function(id, caller)
    local run, key = runs.get(id), caller:sub(1, KEY_LENGTH)
    if not run or is_being_told(id, key) or is_being_told(id, '') then return end
    local is_due = run.ended or call('HSTRLEN', keys.data .. id, '!' .. key) > 0
    need(not is_due, 'waits', 'a caller was never told how its request ended')
    need(call('HEXISTS', keys.data .. id, '!' .. key) == 1, 'waits', 'a caller waits for a request that is gone')
  end

  each['unanswered:'] = function(id, name)
    local run = runs.get(id)
    need(
      not run or call('HEXISTS', keys.journal(run), name) == 1,
      'journals',
      'a run lists a request that its journal does not hold'
    )
  end

  local open_rule = each['open:']
  each['open:'] = function(rest, name)
    open_rule(rest, name)
    local generation, id = rest:match('^(%d+):(.*)$')
    local ref = generation .. '|' .. pair(id, name)
    local run = runs.get(id)
    local entry = run and not run.ended and run.generation == tonumber(generation) and journal.get(run, name)
    if entry and entry.open and entry.kind == 'ask' and not entry.remote then
      need(score(keys.callers .. entry.about, entry.key .. 'r' .. ref), 'waits', 'no reply could reach a waiting run')
    end
  end

  whole['replaced:'] = function(rest)
    need(score(keys.expiries, TIMER.drop_replaced .. rest), 'leftovers', 'a replaced run would never be removed')
  end
end
