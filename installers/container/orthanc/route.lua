-- Send each mammogram to Densa. Its results have the modalities SR and OT, so they stay here.
function OnStoredInstance(id, tags)
    if tags['Modality'] == 'MG' then
        SendToModality(id, 'densa')
    end
end
