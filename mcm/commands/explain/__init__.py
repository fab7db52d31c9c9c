"""`mcm explain`: what the control cluster says of one VM. It calls no cloud and reads no Secret."""
