-- The audit's rules for what waits to be archived.

function audit.archive_rules(whole, each, tools)
  local need = tools.need

  function whole.unarchived()
    need(stamped.archive, 'leftovers', 'runs wait for an archive that is switched off')
  end
  function each.unarchived(_, item)
    local about = archive.parse(item)
    if about.kind ~= 'run' then return end
    local run = runs.get(about.id)
    need(
      run and run.stamp == about.stamp and run.ended
        or call('HEXISTS', archive.aside(about.stamp, 'facts'), 'record') == 1,
      'journals',
      'a run that waits to be archived is gone'
    )
  end
  whole['aside:'] = function()
    need(tools.exists(keys.unarchived), 'leftovers', 'data is set aside for the archive, but nothing waits')
  end
end
