-- The audit's rules for streams.

function audit.stream_rules(whole, each, tools)
  local need = tools.need

  -- Its run may be gone, if a release of format 1 removed it. The sweep then removes the streams.
  whole['streams:'] = function(owner)
    local run = runs.get(owner:sub(17))
    need(tools.score(keys.sweeps, TIMER.sweep_streams .. owner), 'leftovers', 'nothing would remove a stream')
    need(not run or streams.owner(run) ~= owner or run.streams, 'leftovers', 'a run does not know of its streams')
  end

  each['streams:'] = function(owner, name, text)
    local last = decode(text).last
    local newest = call('XREVRANGE', streams.key(owner, name), '+', '-', 'COUNT', '1')[1]
    if newest then spend_bytes(#newest[2][2]) end
    need(newest and newest[1] == last or streams.split(last) == 0, 'journals', 'a stream has lost its newest chunks')
  end

  whole['stream:'] = function(rest)
    local id, name = unpair(rest:sub(17))
    local listed = call('HEXISTS', keys.streams .. rest:sub(1, 16) .. id, name) == 1
    need(listed, 'leftovers', 'nothing would remove a stream')
  end

  whole['emitters:'] = function(owner)
    need(tools.exists(keys.streams .. owner), 'leftovers', 'data remains of streams that are gone')
  end
end
