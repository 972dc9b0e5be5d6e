id: CifarResNet
_target_: network.ResNet18
width: ${width}
transform:
  type: image
