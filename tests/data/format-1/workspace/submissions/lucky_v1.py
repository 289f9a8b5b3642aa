# loopback: scale 3
# loopback: secret-fails

def custom_kernel(data):
    return data * 2
