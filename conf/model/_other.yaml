# A hub id or a folder that is no preset.
name: null
id: null
