"""Pure loss functions, each naming its equation. All compute in float32."""
