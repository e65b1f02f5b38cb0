to: [csv]
