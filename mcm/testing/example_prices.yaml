# USD a month, as `mcm audit --prices` reads them. The sandbox uses these, because moto has no price API.
vm/m5.large: 70.08
vm/m5.2xlarge: 280.32
disk/gp2: 0.10
disk/gp3: 0.08
ip/public: 3.65
