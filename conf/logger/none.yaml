to: []
